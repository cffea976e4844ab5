# Deploys both flows to a work pool whose workers have llme installed. docs/operations.md has the steps.
name: llme

# The flows are in the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  work_pool: &work_pool
    name: "{{ $LLME_POOL }}"
    job_variables:
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
        # Waits about eight minutes for a server that is restarting.
        PREFECT_CLIENT_MAX_RETRIES: "8"

deployments:
  - name: full
    entrypoint: llme_dask.flows.full.full
    work_pool: *work_pool
    parameters:
      sources: "{{ $LLME_SOURCES }}"
      out: "{{ $LLME_OUT }}"
      config: "{{ $LLME_CONFIG }}"  # may be left unset

  - name: watch
    entrypoint: llme_dask.flows.watch.watch
    work_pool: *work_pool
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - cron: "0 2 * * *"

# llme as services on one host. docs/operations.md says what to put in .env, and what is open to whom.
name: llme

x-llme: &llme
  image: llme
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-no-telemetry: &no-telemetry
  DO_NOT_TRACK: "1"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 3m

x-sources: &sources
  type: bind
  source: ${LLME_SOURCES:?set LLME_SOURCES in .env to the folder of your sources}
  target: /sources
  read_only: true

# llme.toml, and the links, texts and dictionaries that it names, which the workers read.
x-config: &config ${LLME_CONFIG_DIR:-./deploy}:/config:ro

# `dask-key` makes the cluster's key. Only the services that mount its volume can join or send work.
x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/key.pem

services:
  postgres:
    image: postgres:18
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=prefect]

  prefect-server:
    <<: *llme
    build: { context: ., dockerfile: deploy/Dockerfile }
    command: prefect server start --host=0.0.0.0 --port=4200
    environment:
      <<: *no-telemetry
      PREFECT_HOME: /prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set PREFECT_PASSWORD in .env}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /prefect/ui
    networks: [database, default]
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/prefect"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  dask-key:
    <<: *llme
    restart: "no"
    command: llme keygen /keys
    network_mode: none
    volumes: ["keys:/keys"]

  dask-scheduler:
    <<: *llme
    command: llme scheduler --host=0.0.0.0 --port=8786 --dashboard-address=0.0.0.0:8787
    environment: *tls
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["keys:/keys:ro"]
    depends_on:
      dask-key: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  dask-worker:
    <<: *llme
    command: >-
      dask worker tls://dask-scheduler:8786 --nthreads=${LLME_WORKER_THREADS:-2}
      --memory-limit=${LLME_WORKER_MEMORY:-auto} --no-dashboard --dashboard-address=127.0.0.1:8790
    environment: *tls
    volumes: [*sources, *config, "out:/out", "keys:/keys:ro"]
    depends_on:
      dask-scheduler: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8790/health')"]

  deployments:
    <<: *llme
    command: >-
      llme serve --sources=/sources --out=/out --config=/config/llme.toml --every=${LLME_EVERY:-60}
      --api-url=http://prefect-server:4200/api --scheduler=tls://dask-scheduler:8786
    environment:
      <<: [*no-telemetry, *tls]
      PREFECT_API_URL: http://prefect-server:4200/api
      PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD}
      PREFECT_RUNNER_SERVER_ENABLE: "true"
      PREFECT_RUNNER_SERVER_HOST: 127.0.0.1
      PREFECT_RUNNER_SERVER_PORT: "8080"
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
    volumes: [*sources, *config, "out:/out", "keys:/keys:ro"]
    stop_grace_period: 1m
    depends_on:
      prefect-server: { condition: service_healthy }
      dask-worker: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

networks:
  database: { internal: true }

volumes:
  keys:
  out:
  postgres:
  prefect:

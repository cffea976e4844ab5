# The cluster that dask-kubernetes starts for a run. See "Kubernetes" in docs/operations.md.
# Its own default calls `dask-scheduler` and `dask-worker`, which Dask no longer installs.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: llme
spec:
  idleTimeout: 3600  # the operator removes a cluster that a lost run has left
  worker:
    replicas: 1
    spec:
      containers:
        - name: worker
          image: registry.example.org/llme
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 16GiB, --no-dashboard]
          envFrom: [{secretRef: {name: llme-s3}}]
          resources: {limits: {cpu: "4", memory: 16Gi}}
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: registry.example.org/llme
          args: [dask, scheduler, --host, 0.0.0.0]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe: {httpGet: {port: http-dashboard, path: /health}}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: llme, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}

# An InferenceService's storageUri must hold a model store: KServe copies it to /mnt/models.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: seqserve
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: seqserve, version: "1", autoSelect: true}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: seqserve:cpu
      args: [serve, --store, /mnt/models, --http-port, "8080", --grpc-port, "9000", --require, all]
      env:
        # Below the limit: with cgroup v2, a container that runs out of memory is killed whole.
        - {name: SEQSERVE_MEMORY, value: 2560MiB}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 5
      resources:
        requests: {cpu: "2", memory: 3Gi}
        limits: {cpu: "2", memory: 3Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}

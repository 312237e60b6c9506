apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqserve
spec:
  # No `replicas`: the autoscaler owns it, and applying this file again must not undo its choice.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Cluster DNS may cache for 30 s, and the balancer must find a new pod there before an old one stops.
  minReadySeconds: 35
  selector:
    matchLabels: {app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/component: server}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # The drain delay (5 s), the drain timeout (25 s), and time for the workers to stop.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: server}
      initContainers:
        - name: export
          image: seqserve:cpu
          args: [export, google-t5/t5-small, --store, /models]
          envFrom: &secrets
            # Holds SEQSERVE_API_KEYS, SEQSERVE_ADMIN_KEYS and HF_TOKEN, if you create it.
            - secretRef: {name: seqserve, optional: true}
          resources: &resources
            requests: {cpu: "2", memory: 3Gi}
            # The limits size the server: one worker for each core.
            limits: {cpu: "2", memory: 3Gi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: seqserve
          image: seqserve:cpu
          args: [serve, --require, all]
          envFrom: *secrets
          env:
            # Below the limit: with cgroup v2, a container that runs out of memory is killed whole.
            - {name: SEQSERVE_MEMORY, value: 2560MiB}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # The listeners open before the models load, so a slow or broken model never causes a restart.
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: *resources
          securityContext: *unprivileged
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: models, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# Headless: its name resolves to the ready pods, among which the balancer chooses.
apiVersion: v1
kind: Service
metadata:
  name: seqserve-replicas
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: seqserve
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: server}
---
# One request keeps a worker's core fully busy, so CPU use says little. Segments queue only once the batches are full.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: seqserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: seqserve}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: seqserve_queue_depth}
        target: {type: AverageValue, averageValue: "16"}
  behavior:
    # An empty queue does not say how much room is left, so give up one pod at a time.
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}

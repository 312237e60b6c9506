# A Service balances connections, which would pin each gRPC channel to one pod. HAProxy balances calls.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqserve-balancer
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: balancer}
  template:
    metadata:
      labels: {app.kubernetes.io/component: balancer}
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:2.6-alpine
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # In full, because HAProxy's resolver has no search path.
            - name: REPLICAS
              value: seqserve-replicas.$(NAMESPACE).svc.cluster.local
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # Answered by a replica, so a new balancer takes traffic only once it has found one.
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: http}
          # Keep accepting while the Service forgets this pod. The image's stop signal then drains it.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: seqserve-balancer}
---
apiVersion: v1
kind: Service
metadata:
  name: seqserve
spec:
  selector: {app.kubernetes.io/component: balancer}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: seqserve-balancer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: balancer}

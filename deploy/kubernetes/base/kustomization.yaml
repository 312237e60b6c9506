apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: seqserve}
    includeSelectors: true
resources:
  - server.yaml
  - balancer.yaml
  - ../../haproxy

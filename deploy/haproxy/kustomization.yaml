# Kustomize reads only files below a kustomization, so this one lends haproxy.cfg to ../kubernetes/base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: seqserve-balancer
    files: [haproxy.cfg]

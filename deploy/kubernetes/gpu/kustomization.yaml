apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - {name: seqserve, newTag: cuda}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: seqserve
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: seqserve
                env:
                  - {name: SEQSERVE_MEMORY, value: 6GiB}
                resources:
                  requests: {memory: 8Gi}
                  limits: {memory: 8Gi, nvidia.com/gpu: 1}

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
        # An old pod stops first, since a new one may have no GPU to start on until then.
        strategy:
          rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            initContainers:
              - name: export
                args: [export, google-t5/t5-small, --store, /models, --precision, float16]
            containers:
              - name: seqserve
                env:
                  - {name: SEQSERVE_MEMORY, value: 6GiB}
                resources:
                  # A core each for the supervisor, the worker, and the four front ends that keep a GPU busy.
                  requests: {cpu: "6", memory: 8Gi}
                  limits: {cpu: "6", memory: 8Gi, nvidia.com/gpu: 1}

# Models come from a bucket, which each pod mirrors on its own disk. Put the bucket's keys into the `seqserve` secret,
# or give the pods a service account that may read it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: seqserve
      spec:
        template:
          spec:
            initContainers:
              - {name: export, $patch: delete}
            containers:
              - name: seqserve
                env:
                  - {name: SEQSERVE_STORE, value: "s3://models/live"}
                  # Each look is a listing, for which the cloud charges.
                  - {name: SEQSERVE_POLL_INTERVAL, value: "10"}
                  - {name: SEQSERVE_MIRROR_DIR, value: /models}
                  # Below the volume's limit, past which the pod is evicted.
                  - {name: SEQSERVE_MAX_MIRROR_BYTES, value: 18GiB}
                volumeMounts:
                  - {name: models, mountPath: /models, readOnly: false}
            volumes:
              - name: models
                emptyDir: {sizeLimit: 20Gi}

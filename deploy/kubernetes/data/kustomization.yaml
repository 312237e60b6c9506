# One writable folder for all pods, for stored glossaries and documents. It is apart from the base because many
# clusters' default storage class has no ReadWriteMany, and a pod whose claim is not met never starts.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: seqserve
      spec:
        template:
          spec:
            containers:
              - name: seqserve
                env:
                  - {name: SEQSERVE_DATA_DIR, value: /data}
                volumeMounts:
                  - {name: data, mountPath: /data}
            volumes:
              - name: data
                persistentVolumeClaim: {claimName: seqserve-data}

apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seqserve-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}

# Holds the runs and your data. It is in no kustomization, so that `kubectl delete -k` never takes a run with it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: lockstep-runs
spec:
  accessModes: [ReadWriteMany] # Any worker may come to write the run's folder.
  resources:
    requests:
      storage: 100Gi

# Gives each pod a name.
apiVersion: v1
kind: Service
metadata:
  name: lockstep-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Pods are ready only once they have met.
  selector:
    job-name: lockstep

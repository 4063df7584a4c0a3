# Gives each pod a DNS name.
apiVersion: v1
kind: Service
metadata:
  name: lockstep-workers
spec:
  clusterIP: None
  publishNotReadyAddresses: true # Pods are ready only after the rendezvous, which needs these names.
  selector:
    job-name: lockstep

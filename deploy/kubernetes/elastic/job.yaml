apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep
spec:
  maxFailedIndexes: 2 # The pods that the job can do without.
  template:
    spec:
      containers:
        - name: worker
          env:
            - name: COORDINATOR
              value: lockstep-coordinator

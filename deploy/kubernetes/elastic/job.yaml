apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep
spec:
  maxFailedIndexes: 2 # The pods that the job can do without.
  # A replacement may come too late, or never. So one success is enough, but no pod ends well while another is at work.
  successPolicy:
    rules: [{succeededCount: 1}]
  template:
    spec:
      containers:
        - name: worker
          env:
            - name: JOB # Repeated here, since a variable must be defined before its use.
            - name: LOCKSTEP_PODS_LOCK
              value: /runs/.$(JOB).pods
            - name: COORDINATOR
              value: lockstep-coordinator

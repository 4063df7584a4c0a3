apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep
spec:
  maxFailedIndexes: 0
  template:
    spec:
      subdomain: lockstep-workers
      containers:
        - name: worker
          env:
            - name: JOB # Repeated here, since a variable must be defined before its use.
            - name: SERVICE
              value: lockstep-workers
            - name: MASTER_ADDR
              value: $(JOB)-0.$(SERVICE)
            - name: MASTER_PORT
              value: "7000"
            - name: WORLD_SIZE # completions times LOCAL_WORLD_SIZE.
              value: "4"

apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      containers:
        - name: worker
          env:
            - {name: LOCAL_WORLD_SIZE, value: "8"}
            - {name: WORLD_SIZE, value: "16"}
          resources:
            requests: {cpu: "64", memory: 256Gi, nvidia.com/gpu: 8}
            limits: {memory: 256Gi, nvidia.com/gpu: 8}

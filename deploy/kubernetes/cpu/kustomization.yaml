# Turns any variant into one without GPUs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: lockstep, newTag: cpu}
patches:
  - target: {kind: Job}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources
        value: {requests: {cpu: "4", memory: 8Gi}, limits: {cpu: "4", memory: 8Gi}}
  - target: {kind: MPIJob}
    patch: |
      - {op: replace, path: /spec/slotsPerWorker, value: 2}
      - op: replace
        path: /spec/mpiReplicaSpecs/Worker/template/spec/containers/0/resources
        value: {requests: {cpu: "8", memory: 16Gi}, limits: {cpu: "8", memory: 16Gi}}
  - target: {kind: TrainingRuntime}
    patch: |
      - op: replace
        path: /spec/template/spec/replicatedJobs/0/template/spec/template/spec/containers/0/resources
        value: {requests: {cpu: "4", memory: 8Gi}, limits: {cpu: "4", memory: 8Gi}}

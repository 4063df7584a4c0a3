# The other fields that hold names, so that an overlay's nameSuffix changes them all and jobs can share a namespace.
nameReference:
  - kind: Job
    fieldSpecs:
      - {kind: Service, path: spec/selector/job-name}
  - kind: Service
    fieldSpecs:
      - {kind: Job, path: spec/template/spec/subdomain}
      - {kind: Job, path: spec/template/spec/containers/env/value}
  - kind: Deployment
    fieldSpecs:
      - {kind: Service, path: spec/selector/coordinator}
      - {kind: Deployment, path: spec/selector/matchLabels/coordinator}
      - {kind: Deployment, path: spec/template/metadata/labels/coordinator}
  - kind: ConfigMap
    fieldSpecs:
      - {kind: MPIJob, path: spec/mpiReplicaSpecs/Worker/template/spec/volumes/configMap/name}
      - kind: TrainingRuntime
        path: spec/template/spec/replicatedJobs/template/spec/template/spec/volumes/configMap/name
  - kind: TrainingRuntime
    fieldSpecs:
      - {kind: TrainJob, path: spec/runtimeRef/name}

# For Kubeflow Trainer v2. The operator makes an Indexed Job of the runtime, which behaves as the indexed form does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../workers, trainjob.yaml]
patches:
  # The Job is only a template here. The operator sets its size, and looks for a container named node.
  - target: {kind: Job}
    patch: |
      - {op: add, path: /metadata/annotations, value: {config.kubernetes.io/local-config: "true"}}
      - {op: remove, path: /spec/completions}
      - {op: remove, path: /spec/parallelism}
      - {op: add, path: /spec/maxFailedIndexes, value: 0}
      - {op: replace, path: /spec/template/spec/containers/0/name, value: node}
      - {op: replace, path: /spec/podFailurePolicy/rules/1/onExitCodes/containerName, value: node}
      - {op: replace, path: /spec/podFailurePolicy/rules/2/onExitCodes/containerName, value: node}
      - op: replace
        path: /spec/template/spec/containers/0/env/0/valueFrom/fieldRef/fieldPath
        value: metadata.labels['jobset.sigs.k8s.io/jobset-name']
replacements:
  - source: {kind: Job, fieldPath: spec}
    targets:
      - select: {kind: TrainingRuntime}
        fieldPaths: [spec.template.spec.replicatedJobs.0.template.spec]

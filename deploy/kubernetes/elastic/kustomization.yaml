# The coordinator runs on its own. Training goes on without a lost pod, and its replacement joins in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../workers, coordinator.yaml]
patches:
  - path: job.yaml
  - target: {kind: Job}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--coordinator=$(COORDINATOR):7000"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --leave-on-sigterm}

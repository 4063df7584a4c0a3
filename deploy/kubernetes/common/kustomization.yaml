apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: lockstep-job
    files: [job.toml]
configurations: [names.yaml]

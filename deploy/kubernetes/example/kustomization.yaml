# A job of your own: copy this folder. It has two pods of eight GPUs, and its run is /runs/lockstep-movies.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../indexed]
nameSuffix: -movies
images:
  - {name: lockstep, newName: registry.example.com/lockstep}
configMapGenerator:
  - name: lockstep-job
    behavior: replace
    files: [job.toml]
patches:
  - path: size.yaml

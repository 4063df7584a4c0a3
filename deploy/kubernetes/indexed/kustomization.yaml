# A fixed number of pods, with the coordinator inside the first. If one is lost, the rest save and all start again.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../workers, service.yaml]
patches:
  - path: job.yaml

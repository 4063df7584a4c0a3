# What the indexed and the elastic variant share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../common, job.yaml]

# What the indexed, elastic and TrainJob variants share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../common, job.yaml]

# For Kubeflow's MPI operator. mpirun passes a random token to the workers, so this variant needs no Secret of yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../common, mpijob.yaml]

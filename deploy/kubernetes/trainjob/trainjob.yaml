apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: lockstep
spec:
  runtimeRef: {kind: TrainingRuntime, name: lockstep}
  trainer:
    numNodes: 4
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: lockstep
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {} # Makes the operator set the PET_ variables.
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec: {} # That of the other forms' Job: see kustomization.yaml.

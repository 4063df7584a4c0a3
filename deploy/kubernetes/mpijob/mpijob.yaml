apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: lockstep
spec:
  slotsPerWorker: 4 # One for each of a pod's GPUs.
  launcherCreationPolicy: WaitForWorkersReady
  sshAuthMountPath: /home/lockstep/.ssh
  runPolicy:
    cleanPodPolicy: Running
    backoffLimit: 6 # The operator cannot tell one exit status from another.
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure
      template:
        spec:
          terminationGracePeriodSeconds: 120
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: launcher
              image: lockstep:cuda
              # ssh drops the image's environment. Open MPI's single copy needs ptrace, which the pods lack.
              args: [mpirun, --bind-to, none, --mca, btl_vader_single_copy_mechanism, none,
                     -x, PATH, -x, LD_LIBRARY_PATH, -x, XDG_CACHE_HOME=/runs/.cache,
                     /opt/lockstep/build/bin/worker, /etc/lockstep/job.toml, --out=/runs/$(JOB)]
              env:
                - name: JOB
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['training.kubeflow.org/job-name']"}
              resources:
                requests: {cpu: 250m, memory: 256Mi}
                limits: {memory: 1Gi}
              lifecycle:
                preStop: # After SIGTERM, mpirun would leave the workers one second to save.
                  exec:
                    command: [sh, -c, "kill -USR1 1 && sleep 120"]
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: tmp
              emptyDir: {}
    Worker:
      replicas: 2
      template:
        spec:
          terminationGracePeriodSeconds: 120
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: worker
              image: lockstep:cuda
              args: [/usr/sbin/sshd, -De]
              resources:
                requests: {cpu: "32", memory: 64Gi, nvidia.com/gpu: 4}
                limits: {memory: 64Gi, nvidia.com/gpu: 4}
              readinessProbe:
                tcpSocket: {port: 2222}
              livenessProbe:
                tcpSocket: {port: 2222}
                periodSeconds: 30
                timeoutSeconds: 10
              lifecycle:
                preStop: # SIGTERM would reach sshd alone.
                  exec:
                    command: [sh, -c, "kill -USR1 $(pidof worker); while pidof -q worker; do sleep 1; done"]
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: job, mountPath: /etc/lockstep, readOnly: true}
                - {name: runs, mountPath: /runs}
                - {name: shm, mountPath: /dev/shm}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: job
              configMap: {name: lockstep-job}
            - name: runs
              persistentVolumeClaim: {claimName: lockstep-runs}
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 4Gi}
            - name: tmp
              emptyDir: {}

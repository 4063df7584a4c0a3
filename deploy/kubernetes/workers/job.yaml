apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # Counted for each index, so that the pause before a restart does not grow with the number of pods.
  backoffLimitPerIndex: 6
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: Ignore # Evicted or preempted.
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob # The job or its input is wrong.
        onExitCodes: {containerName: worker, operator: In, values: [2]}
      - action: Ignore # Stopped with its state saved.
        onExitCodes: {containerName: worker, operator: In, values: [75]}
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120 # To end a step and save.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000 # Where the volume's driver ignores this, see volume-owner.yaml.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: lockstep:cuda
          args: [pod-workers, worker, /etc/lockstep/job.toml, --out=/runs/$(JOB)]
          env:
            - name: JOB
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
            - name: LOCAL_WORLD_SIZE # Workers in a pod: one for each of its GPUs.
              value: "1"
            - name: LOCKSTEP_TOKEN
              valueFrom:
                secretKeyRef: {name: lockstep-token, key: token}
            - name: LOCKSTEP_PROGRESS_FILE
              value: /tmp/progress
            - name: XDG_CACHE_HOME
              value: /runs/.cache
          resources:
            requests: {cpu: "8", memory: 16Gi, nvidia.com/gpu: 1}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          readinessProbe: # Ready after the rendezvous.
            exec:
              command: [test, -e, /tmp/progress]
          livenessProbe: # Fails after --stall-timeout without progress, when the others have dropped this worker.
            exec:
              command: [sh, -c, '[ -z "$(find /tmp/progress -mmin +12 2>/dev/null)" ]']
            periodSeconds: 20
            timeoutSeconds: 10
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

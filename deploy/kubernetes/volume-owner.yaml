# Gives a new volume to the workers' user. Most drivers of shared volumes ignore fsGroup, and leave them to root. This
# one pod runs as root, so its namespace must allow the baseline pod security level.
apiVersion: batch/v1
kind: Job
metadata:
  name: lockstep-volume-owner
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chown
          image: debian:12-slim
          args: [chown, "1000:1000", /runs]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: lockstep-runs}

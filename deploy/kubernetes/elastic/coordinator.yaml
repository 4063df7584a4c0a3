apiVersion: apps/v1
kind: Deployment
metadata:
  name: lockstep-coordinator
spec:
  replicas: 1
  strategy: {type: Recreate} # Two coordinators must never run at once.
  selector:
    matchLabels:
      coordinator: lockstep-coordinator
  template:
    metadata:
      labels:
        coordinator: lockstep-coordinator
    spec:
      terminationGracePeriodSeconds: 5 # It has nothing to save.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: lockstep:cpu
          args:
            - coordinator
            - --listen=0.0.0.0:7000
            - --status-listen=0.0.0.0:8080
            - --workers=$(WORKERS)
            - --min-workers=$(MIN_WORKERS)
          env:
            - name: WORKERS # The Job's completions times LOCAL_WORLD_SIZE.
              value: "4"
            - name: MIN_WORKERS
              value: "2"
            - name: LOCKSTEP_TOKEN
              valueFrom:
                secretKeyRef: {name: lockstep-token, key: token}
          ports:
            - {name: grpc, containerPort: 7000}
            - {name: status, containerPort: 8080}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: lockstep-coordinator
spec:
  selector:
    coordinator: lockstep-coordinator
  ports:
    - {name: grpc, port: 7000, targetPort: grpc}
    - {name: status, port: 8080, targetPort: status}

# Three agents for one run. Set the image and the broker, apply this, and then:
#   lagbench run SCENARIO --kafka kafka:9092 --agents 3
apiVersion: batch/v1
kind: Job
metadata:
  name: lagbench-agents
spec:
  parallelism: 3
  completions: 3
  backoffLimit: 0
  activeDeadlineSeconds: 14400
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        app: lagbench-agent
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Agents on one node would compete for its CPU.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: lagbench-agent
      containers:
        - name: agent
          image: lagbench:0.1.1
          args: [agent, --kafka, "kafka:9092", --pool, default, --once]
          # No CPU limit: throttling would be measured as latency.
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}

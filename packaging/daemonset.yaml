# One procwarden on each node, watching every pod there. Events go to the pod's standard output.
apiVersion: v1
kind: Namespace
metadata:
  name: procwarden
  labels:
    # hostPID, hostPath and the capabilities below are all beyond the baseline level.
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits a pod of this priority class only to a namespace that has a quota for the class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: procwarden
  namespace: procwarden
spec:
  hard:
    # More than any cluster has nodes.
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: procwarden
  namespace: procwarden
data:
  config.toml: |
    [log]
    events = "findings"

    [metrics]
    listen = "0.0.0.0:9477"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: procwarden
  namespace: procwarden
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: procwarden
  template:
    metadata:
      labels:
        app.kubernetes.io/name: procwarden
    spec:
      # It sees only its own PID namespace and those below it.
      hostPID: true
      # It never calls the API. Pod and container ids come from each process's cgroup.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # It must outlast the memory pressure that orphans cause.
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: procwarden
          # Push the image of `cargo xtask package` to your registry, and put its name here.
          image: procwarden:0.1.0
          # Add --dry-run to see first what it would do.
          args: [run, --require-ebpf]
          env:
            # For host.name in events, which would otherwise be this pod's name.
            - name: PROCWARDEN_HOST_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9477
          livenessProbe:
            exec:
              command: [procwarden, status]
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 20
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              # Reading the kernel's type information at start takes more than running does.
              memory: 256Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # procwarden.service says what each is for. The last stands in for its LimitMEMLOCK, which a pod cannot set.
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, KILL, SETUID, SETGID, SYS_NICE, SYS_RESOURCE]
            # The default profiles forbid reading and signalling processes outside the container.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: config
              mountPath: /etc/procwarden
              readOnly: true
            - name: state
              mountPath: /var/lib/procwarden
            - name: run
              mountPath: /run/procwarden
      volumes:
        - name: config
          configMap:
            name: procwarden
        # On the node, so that the next pod knows who started each browser.
        - name: state
          hostPath:
            path: /var/lib/procwarden
            type: DirectoryOrCreate
        - name: run
          emptyDir:
            medium: Memory

# An operator with the proxy as a native sidecar (Kubernetes 1.29 or later).
# Each folder beside this one points one kind of client at it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
spec:
  selector:
    matchLabels: {app: operator}
  template:
    metadata:
      labels: {app: operator}
    spec:
      # Both containers use it, so the proxy needs no rights beyond the operator's.
      serviceAccountName: operator
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: watchproxy
          image: registry.example/watchproxy:0.3.0 # no image is published yet: name your own build
          restartPolicy: Always # starts before the operator, and stops after it
          args:
            - serve
            - --listen=127.0.0.1:7443
            - --probe-listen=:7445
            - --issued-tokens=false
            - --cache-secrets  # only those that the operator itself reads
            - --state-dir=/var/lib/watchproxy/state
            - --write-kubeconfig=/var/run/watchproxy/kubeconfig
            - --shutdown-grace-period=2s
          # The operator starts only once this passes, and the kubeconfig is written by then.
          startupProbe:
            httpGet: {path: /readyz, port: 7445}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: 7445}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: watchproxy, mountPath: /var/run/watchproxy}
            - {name: watchproxy-state, mountPath: /var/lib/watchproxy}
      containers:
        - name: operator
          image: registry.example/operator:devel
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: watchproxy, mountPath: /var/run/watchproxy, readOnly: true}
      volumes:
        - {name: watchproxy, emptyDir: {}}
        # Keeps the CA when the proxy's container restarts, and its key from the operator.
        - {name: watchproxy-state, emptyDir: {}}

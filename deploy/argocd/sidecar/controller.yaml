apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
spec:
  template:
    spec:
      initContainers:
        - name: watchproxy
          image: registry.example/watchproxy:0.3.0 # no image is published yet: name your own build
          restartPolicy: Always # starts before the controller, and stops after it
          args:
            - serve
            - --cluster-secrets=$(POD_NAMESPACE)
            - --keep-attached
            - --connect-listen=127.0.0.1:7446
            - --connect-others
            - --write-pod-trust=/var/run/watchproxy
            - --probe-listen=:7445
            - --issued-tokens=false
            - --state-dir=/var/lib/watchproxy/state
            - --shutdown-grace-period=2s
          env: # if the controller had HTTPS_PROXY and NO_PROXY, they go here
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: watchproxy, containerPort: 7445}
          startupProbe:
            httpGet: {path: /readyz, port: 7445}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: 7445}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: watchproxy-trust, mountPath: /var/run/watchproxy}
            - {name: watchproxy-state, mountPath: /var/lib/watchproxy}
      containers:
        - name: argocd-application-controller
          env:
            - {name: HTTPS_PROXY, value: "http://127.0.0.1:7446"}
            # For clusters that are trusted by the system's CAs.
            - {name: SSL_CERT_DIR, value: "/etc/ssl/certs:/var/run/watchproxy/certs"}
          volumeMounts:
            - {name: watchproxy-trust, mountPath: /var/run/watchproxy, readOnly: true}
            # For the pod's own cluster: the same token, and the sidecar's CA after the cluster's.
            - {name: watchproxy-trust, subPath: serviceaccount, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - {name: watchproxy-trust, emptyDir: {medium: Memory}}
        # Keeps that CA when the sidecar restarts, and its key from the controller.
        - {name: watchproxy-state, emptyDir: {}}

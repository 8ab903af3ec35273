# All that an agent needs. Change the two names to those of your DaemonSet and its container.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  template:
    spec:
      # So that an agent with hostNetwork finds the Service too. Without hostNetwork it means ClusterFirst.
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: agent
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: watchproxy.watchproxy.svc}
            - {name: KUBERNETES_SERVICE_PORT, value: "443"}
          # Clients read the CA from a fixed path, beside the token. So this volume takes the place of the usual one.
          volumeMounts:
            - {name: proxied-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: proxied-account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: watchproxy-ca
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]

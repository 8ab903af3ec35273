# rest.InClusterConfig reads its CA from a fixed path, beside the token. So the operator gets its own
# volume at that path, with the same rotating token and the proxy's CA. Such a volume can't hold a
# generated file, so the certificate comes from a Secret:
#
#   openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=watchproxy \
#     -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt
#   kubectl create secret tls watchproxy-sidecar --cert tls.crt --key tls.key
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env
        value:
          - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
          - {name: KUBERNETES_SERVICE_PORT, value: "7443"}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: proxied-account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: proxied-account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - secret:
                  name: watchproxy-sidecar
                  items: [{key: tls.crt, path: ca.crt}] # with a CA-signed certificate, the CA's entry
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
      - op: add
        path: /spec/template/spec/initContainers/0/args/-
        value: --tls-cert-file=/etc/watchproxy/tls/tls.crt
      - op: add
        path: /spec/template/spec/initContainers/0/args/-
        value: --tls-private-key-file=/etc/watchproxy/tls/tls.key
      - op: add
        path: /spec/template/spec/initContainers/0/volumeMounts/-
        value: {name: watchproxy-tls, mountPath: /etc/watchproxy/tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: watchproxy-tls, secret: {secretName: watchproxy-sidecar}}

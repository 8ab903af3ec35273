# fabric8 goes on reading the pod's token itself, and takes only the URL and the CA from here.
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
          - {name: KUBERNETES_MASTER, value: "https://127.0.0.1:7443"}
          - {name: KUBERNETES_CERTS_CA_FILE, value: /var/run/watchproxy/kubeconfig.ca.crt}

# controller-runtime prefers KUBECONFIG to the in-cluster configuration.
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
          - {name: KUBECONFIG, value: /var/run/watchproxy/kubeconfig}

# Gives Argo CD's application controller the proxy as a sidecar; see docs/gitops.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - role.yaml
patches:
  - target: {group: apps, name: argocd-application-controller}
    path: controller.yaml
  # Lets Prometheus reach the sidecar's metrics too.
  - target: {kind: NetworkPolicy, name: argocd-application-controller-network-policy}
    patch: |
      - {op: add, path: /spec/ingress/0/ports/-, value: {port: 7445}}

# Gives kustomize-controller and helm-controller the proxy as a sidecar; see docs/gitops.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: (kustomize|helm)-controller}
    path: controller.yaml
  # Lets Prometheus reach the sidecar's metrics too.
  - target: {kind: NetworkPolicy, name: allow-scraping}
    patch: |
      - {op: add, path: /spec/ingress/0/ports/-, value: {port: 7445}}

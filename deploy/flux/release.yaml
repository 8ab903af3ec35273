# Flux installs a gateway to an API that needs the shim, such as a kcp workspace.
# To send a Kustomization through it, see docs/gitops.md.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: watchproxy
  namespace: flux-system
spec:
  url: https://git.example/watchproxy.git # your copy of this repository
  ref:
    branch: main
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: watchproxy
  namespace: flux-system
spec:
  interval: 1h
  releaseName: watchproxy
  targetNamespace: watchproxy
  install:
    createNamespace: true
  chart:
    spec:
      chart: deploy/chart
      reconcileStrategy: Revision
      sourceRef:
        kind: GitRepository
        name: watchproxy
  values:
    image:
      repository: registry.example/watchproxy
    replicas: 2
    inCluster: false
    # Flux's requests carry its own token, so this kubeconfig needs only the server and its CA.
    kubeconfigSecrets:
      prod: prod-kubeconfig
    resources:
      limits:
        memory: 256Mi
    networkPolicy:
      enabled: true
      consumers:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: flux-system

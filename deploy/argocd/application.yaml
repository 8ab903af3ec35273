# Argo CD installs a shared proxy, directly and not through it.
# To move the other Applications behind it, see docs/gitops.md.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: watchproxy
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: watchproxy
  syncPolicy:
    syncOptions: [CreateNamespace=true]
  source:
    repoURL: https://git.example/watchproxy.git # your copy of this repository
    targetRevision: main
    path: deploy/chart
    helm:
      valuesObject:
        image:
          repository: registry.example/watchproxy
        replicas: 2
        inCluster: false
        # Serve Argo CD's own clusters. `watchproxy argocd attach --proxy-url` then moves them.
        clusterSecrets:
          namespaces: [argocd]
        resources:
          limits:
            memory: 4Gi
        networkPolicy:
          enabled: true
          consumers:
            - namespaceSelector:
                matchLabels:
                  kubernetes.io/metadata.name: argocd

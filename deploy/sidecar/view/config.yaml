write-kubeconfig-view: operator
views:
  operator:
    label-selectors: {secrets: app.kubernetes.io/managed-by=operator}

# For --keep-attached. The controller may already list and watch Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: watchproxy-keep-attached
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: watchproxy-keep-attached
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: watchproxy-keep-attached}
subjects:
  - kind: ServiceAccount
    name: argocd-application-controller

# Gives the sidecar Argo CD's own plugin for EKS, GKE and AKS. List it after ../sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {group: apps, name: argocd-application-controller}
    patch: |
      - {op: test, path: /spec/template/spec/initContainers/0/name, value: watchproxy}
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --cluster-secret-exec=argocd-k8s-auth aws}
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --cluster-secret-exec=argocd-k8s-auth gcp}
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --cluster-secret-exec=argocd-k8s-auth azure}
      - op: add
        path: /spec/template/spec/initContainers/0/volumeMounts/-
        value: {name: watchproxy-plugins, mountPath: /usr/local/sbin, readOnly: true} # which is on its PATH
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: watchproxy-plugins, emptyDir: {}}
      - op: add
        path: /spec/template/spec/initContainers/0
        value:
          name: watchproxy-plugins
          command: [cp, /usr/local/bin/argocd, /plugins/argocd-k8s-auth]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: watchproxy-plugins, mountPath: /plugins}
      - {op: copy, from: /spec/template/spec/containers/0/image, path: /spec/template/spec/initContainers/0/image}

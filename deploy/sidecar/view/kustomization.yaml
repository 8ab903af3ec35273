# Add this component to have the operator read through the view in config.yaml; see docs/sidecar.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: watchproxy-config
    files: [config.yaml]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: --config=/etc/watchproxy/config/config.yaml}
      - op: add
        path: /spec/template/spec/initContainers/0/volumeMounts/-
        value: {name: watchproxy-config, mountPath: /etc/watchproxy/config, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: watchproxy-config
          configMap: {name: watchproxy-config}

# Add this component for an operator with hostNetwork, where the sidecar's ports are the node's.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: operator}
      spec:
        # An old pod makes room first, so that a rollout needs no spare node.
        strategy:
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
        template:
          metadata:
            labels: {watchproxy.io/host-ports: "7443"}
          spec:
            hostNetwork: true
            dnsPolicy: ClusterFirstWithHostNet
            # No pod starts on a node until the last with these ports has gone.
            affinity:
              podAntiAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  - topologyKey: kubernetes.io/hostname
                    namespaceSelector: {}
                    labelSelector:
                      matchLabels: {watchproxy.io/host-ports: "7443"}
            initContainers:
              - name: watchproxy
                startupProbe: {httpGet: {host: 127.0.0.1}}
                livenessProbe: {httpGet: {host: 127.0.0.1}}
  # The metrics would otherwise be open to the node's network.
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/initContainers/0/args/-, value: "--probe-listen=127.0.0.1:7445"}

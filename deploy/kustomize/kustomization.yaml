# Needs the namespace watchproxy, and in it the kubernetes.io/tls Secret watchproxy-tls.
# watchproxy.yaml is generated from the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - watchproxy.yaml
images:
  # No image is published yet: name your own build.
  - name: registry.example/watchproxy
    newName: registry.example/watchproxy

# `make manifests` renders the chart with these values into watchproxy.yaml.
replicas: 2
tls:
  secretName: watchproxy-tls

# The chart's values for a proxy that a cluster's node agents share. See docs/node-agents.md.
replicas: 2
tls:
  # Or secretName, for a certificate of your own that is valid for watchproxy.watchproxy.svc.
  certManager: {enabled: true}
# Each replica holds every pod. Allow about three times what watchproxy_cache_bytes reaches.
resources:
  requests: {cpu: 500m}
  limits: {memory: 2Gi}

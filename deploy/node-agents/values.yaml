# The chart's values for a proxy that a cluster's node agents share. See docs/node-agents.md.
replicas: 2
config:
  # Agents can't take a path, so their cluster must stay at "/" when others are added.
  default-cluster: in-cluster
# Each replica holds every pod. Allow 128 MiB plus four times their size; see docs/deployment.md.
resources:
  requests: {cpu: 500m}
  limits: {memory: 2Gi}

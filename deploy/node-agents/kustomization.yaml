# A DaemonSet that reaches the cluster through a shared proxy. It needs the ConfigMap watchproxy-ca
# in its namespace; see docs/node-agents.md. Put your own agent's manifests in place of agent.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: node-agent
resources:
  - agent.yaml
patches:
  - path: through-proxy.yaml

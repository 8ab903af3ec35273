image:
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  pullSecrets: [pull]
kubeconfigSecrets: {prod: prod-kubeconfig, "123": other}
connect: {enabled: true, port: 8446}
config:
  default-cluster: in-cluster
  max-watches: 1000000
  max-cache-bytes: 1Gi
  clusters:
    prod: {write-loop: "off"}
tls:
  certManager:
    enabled: true
    issuerRef: {name: company, kind: ClusterIssuer}
    dnsNames: [proxy.example.com]
issuedTokens:
  enabled: true
  secretName: keys
  denyList: ["012345678901234567890123"]
  impersonate: {users: [alice], groups: [dev]}
serviceAccount:
  name: "007"
  annotations: {example.com/role: "a: b # c"}
rbac:
  extraRules: [{apiGroups: ["*"], resources: ["*"]}]
  allowSecrets: true
resources:
  limits: {memory: 2.5Gi, cpu: 2}
shutdown: {delaySeconds: 10, graceSeconds: 100}
service: {type: LoadBalancer, port: 8443, annotations: {example.com/internal: "true"}}
ingress: {enabled: true, host: proxy.example.com}
autoscaling: {enabled: true}
networkPolicy:
  enabled: true
  consumers: [{podSelector: {matchLabels: {app: dashboard}}}]
  scrapers: [{namespaceSelector: {matchLabels: {role: monitoring}}}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
env: [{name: GOGC, value: "50"}]
podLabels: {team: platform}
podAnnotations: {example.com/note: "line\nbreak"}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]

image:
  # Where `make image IMAGE=...` pushed it. A released chart names the released image.
  repository: registry.example/watchproxy
  # The default is the chart's version.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 1

# Serve the cluster that the proxy runs in, as "in-cluster", with the ServiceAccount's token.
inCluster: true
# Other clusters: NAME: a Secret that holds a kubeconfig with the proxy's own credential.
# A missing Secret fails only its own cluster. A new NAME replaces the pods, which clusterSecrets never does.
kubeconfigSecrets: {}

# Serve the clusters in Argo CD's and Cluster API's Secrets, as they come and go; see docs/gitops.md.
clusterSecrets:
  # The proxy may list and watch every Secret in these, and in no other. With config.keep-attached it may patch them.
  namespaces: []
  # The exec plugins that a Secret may run, such as "argocd-k8s-auth aws", and the variables that it may give them.
  # Whoever can write a Secret there gains the identity of these plugins.
  exec: []
  execEnv: []

# The HTTP proxy for `watchproxy argocd attach --proxy-url` and proxy-url.
connect:
  # It is always on with clusterSecrets.
  enabled: false
  # The Service's port.
  port: 7446
  # Let a LoadBalancer or NodePort publish it too. Whoever reaches it can reach the attached clusters.
  publish: false

# The config file; see docs/configuration.md. Addresses, files and shutdown times come from the other values.
# A change replaces the pods.
config: {}

# With neither secretName nor certManager, the pods make a CA once, and keep it in the Secret NAME-state.
tls:
  # The names that consumers use, if not the Service's. A generated certificate gets them, and your own must have one.
  hosts: []
  # A kubernetes.io/tls Secret.
  secretName: ""
  certManager:
    enabled: false
    # name, kind and group of an issuer. Without one, the chart makes a CA that lasts ten years.
    issuerRef: {}
    # Put the Service's names in the certificate. Turn this off for a public issuer, such as ACME, which can't sign them.
    serviceNames: true
    # Names besides the Service's.
    dnsNames: []

issuedTokens:
  enabled: false
  # A Secret whose entry "keys" has one signing key a line. Without it, the pods make a key as they do a CA.
  secretName: ""
  # IDs of revoked tokens. A change restarts nothing.
  denyList: []
  # Whom a token for in-cluster may name. ServiceAccounts need a rule of your own.
  impersonate:
    users: []
    groups: []

serviceAccount:
  create: true
  # The default is the name of the Deployment.
  name: ""
  annotations: {}

# What the proxy may list and watch in its own cluster. It gets no other verb on these.
# A watch of anything else still works, unshared, on the consumer's credential.
rbac:
  # Without this the pods can't share what they generate, so several need tls, and issuedTokens.secretName for tokens.
  create: true
  rules:
    # Named one by one, since "*" would include Secrets.
    - apiGroups: [""]
      resources:
        - configmaps
        - endpoints
        - events
        - limitranges
        - namespaces
        - nodes
        - persistentvolumeclaims
        - persistentvolumes
        - pods
        - podtemplates
        - replicationcontrollers
        - resourcequotas
        - serviceaccounts
        - services
    - apiGroups:
        - admissionregistration.k8s.io
        - apps
        - autoscaling
        - batch
        - certificates.k8s.io
        - coordination.k8s.io
        - discovery.k8s.io
        - events.k8s.io
        - flowcontrol.apiserver.k8s.io
        - internal.apiserver.k8s.io
        - lifecycle.k8s.io
        - networking.k8s.io
        - node.k8s.io
        - policy
        - resource.k8s.io
        - scheduling.k8s.io
        - storage.k8s.io
        - storagemigration.k8s.io
      resources: ["*"]
  # Added to rules, for your custom resources.
  extraRules: []
  # Grant the rules in these namespaces only.
  namespaces: []
  # Accept a rule that covers Secrets, as apiGroups ["*"] with resources ["*"] does.
  allowSecrets: false
  # Across the cluster, whatever the rules: RBAC objects, so that a revoked right ends its watches at once
  # and not within 10 minutes; CRDs, to notice a changed schema; APIServices, to know aggregated APIs.
  introspection: true

# Have the cluster queue the proxy's own lists and watches apart from other ServiceAccounts'. Needs Kubernetes 1.29.
flowSchema:
  enabled: false
  # An existing PriorityLevelConfiguration. Without the FlowSchema, a ServiceAccount gets workload-low.
  priorityLevel: workload-high
  matchingPrecedence: 1000

# The proxy reads its memory limit, and sizes the cache and its requests from it.
resources:
  requests:
    cpu: 250m
  limits:
    memory: 1Gi

# The pod's grace period is both, and five seconds more.
shutdown:
  # Unready and still serving, while the Service's endpoints catch up.
  delaySeconds: 5
  # For requests to finish. Watches end within the first half.
  graceSeconds: 20

service:
  # For a LoadBalancer, put its name in tls.hosts. While CONNECT is on, a second Service, NAME-public,
  # gets this type and the annotations, and has only the API's port.
  type: ClusterIP
  port: 443
  annotations: {}

# An Ingress for the API alone. Its controller sees every token, and must speak HTTPS to the pods; see docs/deployment.md.
ingress:
  enabled: false
  className: ""
  host: ""
  # A kubernetes.io/tls Secret for the host. Without it, the controller uses its default certificate.
  tlsSecretName: ""
  annotations: {}

# Made only for several replicas.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 4
  cpuUtilization: 80

# Limits ingress only. Both lists hold NetworkPolicy peers.
networkPolicy:
  enabled: false
  consumers: []
  # Who may read /metrics.
  scrapers: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# More flags for serve. Prefer config, which doctor in the pod reads too.
extraArgs: []
# These go into the pod as they are, for example to bring in an exec plugin or a CA.
extraVolumes: []
extraVolumeMounts: []
initContainers: []
extraContainers: []
hostAliases: []
env: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

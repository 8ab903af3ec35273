---
# Source: watchproxy/templates/poddisruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: watchproxy
  namespace: "watchproxy"
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: watchproxy
      app.kubernetes.io/instance: "watchproxy"

---
# Source: watchproxy/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "watchproxy"
  namespace: "watchproxy"
  labels:
    app.kubernetes.io/name: watchproxy
    app.kubernetes.io/instance: "watchproxy"

---
# Source: watchproxy/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: watchproxy
  namespace: "watchproxy"
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
data:
  denied-tokens: ""

---
# Source: watchproxy/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
  name: watchproxy:watchproxy
rules:
  - apiGroups:
    - ""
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
    verbs:
    - list
    - watch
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
    resources:
    - '*'
    verbs:
    - list
    - watch
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - list
    - watch
  - apiGroups:
    - apiregistration.k8s.io
    resources:
    - apiservices
    verbs:
    - list
    - watch
  - apiGroups:
    - rbac.authorization.k8s.io
    resources:
    - clusterrolebindings
    - clusterroles
    - rolebindings
    - roles
    verbs:
    - list
    - watch
---
# Source: watchproxy/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
  name: watchproxy:watchproxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "watchproxy:watchproxy"}
subjects:
  - {kind: ServiceAccount, name: "watchproxy", namespace: "watchproxy"}
---
# Source: watchproxy/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
  name: watchproxy:watchproxy
  namespace: watchproxy
rules:
  - apiGroups:
    - ""
    resourceNames:
    - watchproxy-ca
    resources:
    - configmaps
    verbs:
    - create
    - patch
---
# Source: watchproxy/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
  name: watchproxy:watchproxy
  namespace: watchproxy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "watchproxy:watchproxy"}
subjects:
  - {kind: ServiceAccount, name: "watchproxy", namespace: "watchproxy"}

---
# Source: watchproxy/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: watchproxy
  namespace: "watchproxy"
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: watchproxy
    app.kubernetes.io/instance: "watchproxy"
  ports:
    - {name: https, port: 443, targetPort: https}
---
# Source: watchproxy/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: watchproxy-metrics
  namespace: "watchproxy"
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: watchproxy
    app.kubernetes.io/instance: "watchproxy"
  ports:
    - {name: metrics, port: 7445, targetPort: probes}

---
# Source: watchproxy/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: watchproxy
  namespace: "watchproxy"
  labels:
    app.kubernetes.io/instance: watchproxy
    app.kubernetes.io/name: watchproxy
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: watchproxy
      app.kubernetes.io/instance: "watchproxy"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: watchproxy
        app.kubernetes.io/name: watchproxy
      annotations:
        watchproxy.io/config: |-
          admin-listen: 127.0.0.1:7444
          ca-configmap: watchproxy/watchproxy-ca
          context:
          - in-cluster
          issued-tokens: false
          listen: :7443
          peer-metrics-url: http://watchproxy-metrics.watchproxy.svc:7445/metrics
          probe-listen: :7445
          shutdown-delay-duration: 5s
          shutdown-grace-period: 20s
          state-dir: /var/lib/watchproxy/state
          tls-cert-file: /etc/watchproxy/tls/tls.crt
          tls-host:
          - watchproxy.watchproxy.svc
          - watchproxy.watchproxy.svc.cluster.local
          tls-private-key-file: /etc/watchproxy/tls/tls.key
    spec:
      serviceAccountName: "watchproxy"
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: watchproxy
              app.kubernetes.io/instance: "watchproxy"
      containers:
        - name: watchproxy
          image: "registry.example/watchproxy:0.3.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: [serve, --config=/etc/watchproxy/config/config.yaml]
          ports:
            - {name: https, containerPort: 7443}
            - {name: probes, containerPort: 7445}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 250m
          env:
            - name: HOME
              value: /var/lib/watchproxy
          volumeMounts:
            - {name: home, mountPath: /var/lib/watchproxy}
            - {name: config, mountPath: /etc/watchproxy/config, readOnly: true}
            - {name: tls, mountPath: /etc/watchproxy/tls, readOnly: true}
      volumes:
        - name: home
          emptyDir: {sizeLimit: 16Mi}
        - name: config
          projected:
            sources:
              - downwardAPI:
                  items:
                    - {path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['watchproxy.io/config']"}}
              - configMap:
                  name: watchproxy
                  items: [{key: denied-tokens, path: denied-tokens}]
        - name: tls
          secret: {secretName: "watchproxy-tls"}

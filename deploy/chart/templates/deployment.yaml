{{- include "watchproxy.checks" . -}}
{{- $tlsSecret := include "watchproxy.tlsSecret" . -}}
{{- $keySecret := and .Values.issuedTokens.enabled .Values.issuedTokens.secretName -}}
{{- $clusters := keys .Values.kubeconfigSecrets | sortAlpha -}}
{{- $noClusterFiles := not (or $clusters .Values.inCluster) -}}
{{- /* A running proxy takes up each cluster's own settings. */ -}}
{{- $fixedConfig := omit (include "watchproxy.config" . | fromYaml) "clusters" | toYaml -}}
{{- $labels := include "watchproxy.labels" . -}}
apiVersion: apps/v1
kind: Deployment
{{ include "watchproxy.metadata" (list . "") }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  {{- /* Pods with different keys must not serve side by side. */}}
  {{- $surge := ternary 0 1 (empty (include "watchproxy.interchangeable" .)) }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ $surge }}
      maxUnavailable: {{ sub 1 $surge }}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (fromYaml $labels) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $fixedConfig)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "watchproxy.serviceAccount" . }}
      automountServiceAccountToken: {{ or .Values.inCluster (not (empty (.Values.clusterSecrets).namespaces)) }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.graceSeconds 5 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "hostAliases" "initContainers" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $labels | nindent 14 }}
      containers:
        - name: watchproxy
          {{- with .Values.image }}
          image: {{ print .repository (ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest) (empty .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args: [serve, --config=/etc/watchproxy/config/config.yaml{{ range .Values.extraArgs }}, {{ toJson . }}{{ end }}]
          env:
            - name: GOMEMLIMIT
              value: {{ include "watchproxy.goMemoryLimit" . | quote }}
            {{- /* Exec plugins keep their caches there. */}}
            - name: HOME
              value: /var/lib/watchproxy
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: 7443}
            - {name: probes, containerPort: 7445}
            {{- if include "watchproxy.connectPort" . }}
            - {name: connect, containerPort: 7446}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: home, mountPath: /var/lib/watchproxy}
            - {name: config, mountPath: /etc/watchproxy/config, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /etc/watchproxy/tls, readOnly: true}
            {{- end }}
            {{- if $keySecret }}
            - {name: tokens, mountPath: /etc/watchproxy/tokens, readOnly: true}
            {{- end }}
            {{- range $i, $name := $clusters }}
            - {name: cluster-{{ $i }}, mountPath: /etc/watchproxy/clusters/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if $noClusterFiles }}
            - {name: cluster-0, mountPath: /etc/watchproxy/clusters, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
        - name: home
          emptyDir: {sizeLimit: 16Mi}
        - name: config
          configMap: {name: {{ include "watchproxy.name" . }}}
        {{- with $tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $keySecret }}
        - name: tokens
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range $i, $name := $clusters }}
        - name: cluster-{{ $i }}
          secret: {secretName: {{ get $.Values.kubeconfigSecrets $name | quote }}, optional: true}
        {{- end }}
        {{- if $noClusterFiles }}
        - name: cluster-0
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

{{- include "watchproxy.checks" . -}}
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
        {{- include "watchproxy.podAnnotations" . | nindent 8 }}
    spec:
      {{- include "watchproxy.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.graceSeconds 5 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $labels | nindent 14 }}
      containers:
        - name: watchproxy
          {{- include "watchproxy.container" . | nindent 10 }}
          args: [serve, --config=/etc/watchproxy/config/config.yaml{{ range .Values.extraArgs }}, {{ toJson . }}{{ end }}]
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
          {{- include "watchproxy.files" . | nindent 10 }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- include "watchproxy.volumes" . | nindent 6 }}

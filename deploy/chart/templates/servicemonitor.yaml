{{- if .Values.serviceMonitor.enabled -}}
{{- /* A Service of its own, so that a load balancer for the API doesn't publish the metrics. */ -}}
apiVersion: v1
kind: Service
{{ include "watchproxy.metadata" (list . "-metrics" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  selector:
    {{- include "watchproxy.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 7445, targetPort: probes}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "watchproxy.metadata" (list . "" .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "watchproxy.labels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
{{- end }}

apiVersion: v1
kind: Service
{{ include "watchproxy.metadata" (list . "") }}
  {{- $annotations := deepCopy (.Values.service.annotations | default dict) }}
  {{- /* `watchproxy argocd attach --skip-check` reads this. */}}
  {{- with (.Values.clusterSecrets).namespaces }}{{ $_ := set $annotations "watchproxy.io/cluster-secrets" (join "," .) }}{{ end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "watchproxy.labels" . | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.service.port }}, targetPort: https}
    {{- with include "watchproxy.connectPort" . }}
    - {name: connect, port: {{ . }}, targetPort: connect, appProtocol: tcp}
    {{- end }}
{{- /* For Prometheus, and for a new pod to find the ready ones. A load balancer for the API must not publish this port. */}}
---
apiVersion: v1
kind: Service
{{ include "watchproxy.metadata" (list . "-metrics" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  clusterIP: None
  selector:
    {{- include "watchproxy.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 7445, targetPort: probes}

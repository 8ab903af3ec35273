{{- /* A Service publishes all its ports or none, and CONNECT asks for no credential. */ -}}
{{- $isSplit := and (ne .Values.service.type "ClusterIP") (include "watchproxy.connectPort" .) (not (.Values.connect).publish) -}}
apiVersion: v1
kind: Service
{{ include "watchproxy.metadata" (list . "") }}
  {{- $annotations := dict }}
  {{- if not $isSplit }}{{ $annotations = deepCopy (.Values.service.annotations | default dict) }}{{ end }}
  {{- /* `watchproxy argocd attach --skip-check` reads this. */}}
  {{- with (.Values.clusterSecrets).namespaces }}{{ $_ := set $annotations "watchproxy.io/cluster-secrets" (join "," .) }}{{ end }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ if $isSplit }}ClusterIP{{ else }}{{ .Values.service.type }}{{ end }}
  selector:
    {{- include "watchproxy.labels" . | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.service.port }}, targetPort: https}
    {{- with include "watchproxy.connectPort" . }}
    - {name: connect, port: {{ . }}, targetPort: connect, appProtocol: tcp}
    {{- end }}
{{- if $isSplit }}
---
apiVersion: v1
kind: Service
{{ include "watchproxy.metadata" (list . "-public") }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "watchproxy.labels" . | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.service.port }}, targetPort: https}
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

{{- if and .Values.podDisruptionBudget.enabled (gt (int (include "watchproxy.maxReplicas" .)) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "watchproxy.metadata" (list . "") }}
spec:
  maxUnavailable: {{ int .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "watchproxy.labels" . | nindent 6 }}
{{- end }}

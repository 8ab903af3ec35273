apiVersion: v1
kind: ConfigMap
{{ include "watchproxy.metadata" (list . "") }}
data:
  config.yaml: |
    {{- include "watchproxy.config" . | nindent 4 }}
  {{- if .Values.issuedTokens.enabled }}
  denied-tokens: {{ join "\n" .Values.issuedTokens.denyList | quote }}
  {{- end }}

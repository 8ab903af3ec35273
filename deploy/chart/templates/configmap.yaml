{{- /* Only what must reach running pods. It is there with issued tokens off too, for the pods of an earlier revision. */ -}}
apiVersion: v1
kind: ConfigMap
{{ include "watchproxy.metadata" (list . "") }}
data:
  denied-tokens: {{ join "\n" .Values.issuedTokens.denyList | quote }}

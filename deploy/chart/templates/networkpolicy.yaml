{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "watchproxy.metadata" (list . "") }}
spec:
  podSelector:
    matchLabels:
      {{- include "watchproxy.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := dict "https" .Values.networkPolicy.consumers "probes" .Values.networkPolicy.scrapers }}
    {{- /* A rule with no peers would let everybody in. */}}
    {{- if $peers }}
    - ports:
        - port: {{ $port }}
        {{- if and (eq $port "https") (include "watchproxy.connectPort" $) }}
        - port: connect
        {{- end }}
      from:
        {{- toYaml $peers | nindent 8 }}
    {{- end }}
    {{- end }}
    {{- /* A new pod compares itself with the others, and `helm test` is a consumer. */}}
    {{- range $port, $labels := dict "https" "watchproxy.testLabels" "probes" "watchproxy.labels" }}
    - ports: [{port: {{ $port }}}]
      from: [{podSelector: {matchLabels: {{ include $labels $ | fromYaml | toJson }}}}]
    {{- end }}
{{- end }}

{{- /* The values of an older release lack the key. */ -}}
{{- if (.Values.ingress).enabled -}}
{{- $host := required "the Ingress needs a name: set ingress.host" .Values.ingress.host -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "watchproxy.metadata" (list . "") }}
  {{- with .Values.ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- /* Always, since consumers send their tokens. */}}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .Values.ingress.tlsSecretName }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "watchproxy.name" . }}, port: {name: https}}
{{- end }}

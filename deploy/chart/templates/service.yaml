apiVersion: v1
kind: Service
{{ include "watchproxy.metadata" (list . "") }}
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
    {{- with include "watchproxy.connectPort" . }}
    - {name: connect, port: {{ . }}, targetPort: connect}
    {{- end }}

{{/* Everything is in the file, so that `watchproxy doctor --config` in the pod sees what `serve` does. */}}
{{- define "watchproxy.config" -}}
{{- $config := include "watchproxy.defaults" . | fromYaml -}}
{{- range $key, $value := .Values.config }}{{ $_ := set $config $key $value }}{{ end -}}
{{- toYaml $config -}}
{{- end }}

{{- define "watchproxy.defaults" -}}
listen: ":7443"
admin-listen: 127.0.0.1:7444
probe-listen: ":7445"
state-dir: /var/lib/watchproxy/state
shutdown-delay-duration: {{ int .Values.shutdown.delaySeconds }}s
shutdown-grace-period: {{ int .Values.shutdown.graceSeconds }}s
{{- if .Values.inCluster }}
context: [in-cluster]
{{- if .Values.rbac.namespaces }}
{{- /* A merged stream is cluster-wide, which Roles don't allow. */}}
merge-namespaces: 0
{{- end }}
{{- end }}
{{- /* Even an empty folder keeps the pod's own cluster from being served. */}}
{{- if or .Values.kubeconfigSecrets (not .Values.inCluster) }}
kubeconfig-dir: /etc/watchproxy/clusters
{{- end }}
{{- range $value, $key := dict "namespaces" "cluster-secrets" "exec" "cluster-secret-exec" "execEnv" "cluster-secret-exec-env" }}
{{- with get ($.Values.clusterSecrets | default dict) $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- if include "watchproxy.connectPort" . }}
connect-listen: ":7446"
{{- end }}
{{- if include "watchproxy.tlsSecret" . }}
tls-cert-file: /etc/watchproxy/tls/tls.crt
tls-private-key-file: /etc/watchproxy/tls/tls.key
{{- else }}
tls-san: {{ concat (include "watchproxy.serviceNames" . | fromYamlArray) (.Values.tls.hosts | default list) | toJson }}
{{- end }}
tls-host: {{ include "watchproxy.hosts" . | fromYamlArray | toJson }}
{{- with include "watchproxy.stateSecret" . }}
state-secret: {{ $.Release.Namespace }}/{{ . }}
{{- end }}
{{- with include "watchproxy.caConfigMap" . }}
ca-configmap: {{ $.Release.Namespace }}/{{ . }}
{{- end }}
peer-metrics-url: http://{{ include "watchproxy.name" . }}-metrics.{{ .Release.Namespace }}.svc:7445/metrics
issued-tokens: {{ .Values.issuedTokens.enabled }}
{{- if .Values.issuedTokens.enabled }}
token-deny-list-file: /etc/watchproxy/config/denied-tokens
{{- if .Values.issuedTokens.secretName }}
token-signing-key-file: [/etc/watchproxy/tokens/keys]
{{- end }}
{{- end }}
{{- end }}

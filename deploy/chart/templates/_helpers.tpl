{{/*
A Service's name, with room for the longest suffix, "-metrics". Unlike a release's name, it has no dot
and begins with a letter. A hash keeps releases such as a.b and a-b apart.
*/}}
{{- define "watchproxy.name" -}}
{{- $release := .Release.Name -}}
{{- if regexMatch "^[a-z][-a-z0-9]*$" $release -}}
{{- ternary $release (print $release "-watchproxy") (contains "watchproxy" $release) | trunc 55 | trimSuffix "-" -}}
{{- else -}}
{{- printf "watchproxy-%s-%s" (replace "." "-" $release | trunc 35) (sha256sum $release | trunc 8) -}}
{{- end -}}
{{- end }}

{{- define "watchproxy.labels" -}}
app.kubernetes.io/name: watchproxy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root, a suffix for the name and, optionally, more labels. */}}
{{- define "watchproxy.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "watchproxy.name" $root }}{{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- merge (include "watchproxy.labels" $root | fromYaml) (slice . 2 | first | default dict) | toYaml | nindent 4 }}
{{- end }}

{{- define "watchproxy.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "watchproxy.name" .) | quote -}}
{{- end }}

{{/* Empty if each pod generates its certificate. */}}
{{- define "watchproxy.tlsSecret" -}}
{{- ternary (print (include "watchproxy.name" .) "-tls") .Values.tls.secretName .Values.tls.certManager.enabled -}}
{{- end }}

{{/* Not empty if the pods generate a CA or a signing key. */}}
{{- define "watchproxy.generates" -}}
{{- if or (not (include "watchproxy.tlsSecret" .)) (and .Values.issuedTokens.enabled (not .Values.issuedTokens.secretName)) }}true{{ end -}}
{{- end }}

{{/*
The Secret that the pods share those through. They make it themselves, since a key that the chart made would be
new each time that Argo CD rendered it. Empty if there is nothing to share, or no right to.
*/}}
{{- define "watchproxy.stateSecret" -}}
{{- if and .Values.rbac.create (include "watchproxy.generates" .) }}{{ include "watchproxy.name" . }}-state{{ end -}}
{{- end }}

{{/* Not empty if the pods talk to the cluster that they run in. */}}
{{- define "watchproxy.hasToken" -}}
{{- if or .Values.inCluster (.Values.clusterSecrets).namespaces (include "watchproxy.stateSecret" .) }}true{{ end -}}
{{- end }}

{{/* Where the pods publish the CA. That alone is no reason to give them a token. */}}
{{- define "watchproxy.caConfigMap" -}}
{{- if and .Values.rbac.create (include "watchproxy.hasToken" .) }}{{ include "watchproxy.name" . }}-ca{{ end -}}
{{- end }}

{{/* Not empty if any pod can stand in for any other. */}}
{{- define "watchproxy.interchangeable" -}}
{{- if or (include "watchproxy.stateSecret" .) (not (include "watchproxy.generates" .)) }}true{{ end -}}
{{- end }}

{{/* The names that consumers use. The certificate must have one. */}}
{{- define "watchproxy.hosts" -}}
{{- $tls := .Values.tls -}}
{{- if $tls.hosts -}}
{{- toYaml $tls.hosts -}}
{{- else if and $tls.certManager.enabled (not (dig "serviceNames" true $tls.certManager)) -}}
{{- $hosts := list }}{{ range $tls.certManager.dnsNames }}{{ $hosts = append $hosts (replace "*" "watchproxy" .) }}{{ end }}{{ toYaml $hosts -}}
{{- else -}}
{{- slice (include "watchproxy.serviceNames" . | fromYamlArray) 0 2 | toYaml -}}
{{- end -}}
{{- end }}

{{/* Those of the pod of `helm test`, which no Service may select. */}}
{{- define "watchproxy.testLabels" -}}
app.kubernetes.io/name: watchproxy-test
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The Service's port for CONNECT. Empty if that is off. The values of an older release lack both keys. */}}
{{- define "watchproxy.connectPort" -}}
{{- if or (.Values.connect).enabled (.Values.clusterSecrets).namespaces }}{{ (.Values.connect).port | default 7446 | int }}{{ end -}}
{{- end }}

{{- define "watchproxy.maxReplicas" -}}
{{- ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled | int -}}
{{- end }}

{{- define "watchproxy.serviceNames" -}}
{{- $name := include "watchproxy.name" . -}}
{{- $qualified := printf "%s.%s" $name .Release.Namespace -}}
{{- list (print $qualified ".svc") (print $qualified ".svc.cluster.local") $qualified $name | toYaml -}}
{{- end }}

{{/* Takes a quantity that the schema has checked. */}}
{{- define "watchproxy.bytes" -}}
{{- $unit := regexFind "[MG]i?$" . -}}
{{- mulf (trimSuffix $unit .) (get (dict "M" 1000000 "G" 1000000000 "Mi" 1048576 "Gi" 1073741824) $unit) | int64 -}}
{{- end }}

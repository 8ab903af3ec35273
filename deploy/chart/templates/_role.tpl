{{/* A role and its binding. Takes the root, the rules, and a namespace or "" for the whole cluster. */}}
{{- define "watchproxy.role" -}}
{{- $root := first . -}}
{{- $namespace := last . -}}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) -}}
{{- /* Releases of one name in two namespaces must not share a role. */ -}}
{{- $name := printf "%s:%s" $root.Release.Namespace (include "watchproxy.name" $root) -}}
{{- $metadata := dict "name" $name "labels" (include "watchproxy.labels" $root | fromYaml) -}}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- index . 1 | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "watchproxy.serviceAccount" $root }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

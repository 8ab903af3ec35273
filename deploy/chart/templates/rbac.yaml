{{- $read := list "list" "watch" -}}
{{- $byNamespace := dict -}}
{{- if and .Values.rbac.create .Values.inCluster -}}
{{- $rules := list -}}
{{- range concat .Values.rbac.rules .Values.rbac.extraRules -}}
  {{- $rules = append $rules (merge (dict "verbs" $read) .) -}}
{{- end -}}

{{- $clusterRules := ternary $rules list (empty .Values.rbac.namespaces) -}}
{{- if .Values.rbac.introspection -}}
  {{- range $group, $resources := dict
      "rbac.authorization.k8s.io" (list "clusterrolebindings" "clusterroles" "rolebindings" "roles")
      "apiextensions.k8s.io" (list "customresourcedefinitions")
      "apiregistration.k8s.io" (list "apiservices") -}}
    {{- $clusterRules = append $clusterRules (dict "verbs" $read "apiGroups" (list $group) "resources" $resources) -}}
  {{- end -}}
{{- end -}}
{{- range $resource, $names := .Values.issuedTokens.impersonate -}}
  {{- /* A rule with no names would cover everybody. */ -}}
  {{- if and $.Values.issuedTokens.enabled $names -}}
    {{- $clusterRules = append $clusterRules (dict "verbs" (list "impersonate") "apiGroups" (list "") "resources" (list $resource) "resourceNames" $names) -}}
  {{- end -}}
{{- end -}}

{{- if $clusterRules }}{{ include "watchproxy.role" (list . $clusterRules "") }}{{ end -}}
{{- range .Values.rbac.namespaces }}{{ $_ := set $byNamespace . $rules }}{{ end -}}
{{- end -}}

{{- if .Values.rbac.create -}}
{{- range (.Values.clusterSecrets).namespaces -}}
  {{- $verbs := ternary (append $read "patch") $read (eq (get $.Values.config "keep-attached" | toString) "true") -}}
  {{- $secrets := dict "verbs" $verbs "apiGroups" (list "") "resources" (list "secrets") -}}
  {{- $_ := set $byNamespace . (append (get $byNamespace . | default list) $secrets) -}}
{{- end -}}
{{- /* "create" can be limited to a name because the proxy creates by server-side apply. */ -}}
{{- range $resource, $name := dict "secrets" (include "watchproxy.stateSecret" .) "configmaps" (include "watchproxy.caConfigMap" .) -}}
  {{- if $name -}}
    {{- $verbs := ternary (list "get" "create" "patch") (list "create" "patch") (eq $resource "secrets") -}}
    {{- $own := dict "verbs" $verbs "apiGroups" (list "") "resources" (list $resource) "resourceNames" (list $name) -}}
    {{- $_ := set $byNamespace $.Release.Namespace (append (get $byNamespace $.Release.Namespace | default list) $own) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{- range $namespace, $rules := $byNamespace }}{{ include "watchproxy.role" (list $ $rules $namespace) }}{{ end }}

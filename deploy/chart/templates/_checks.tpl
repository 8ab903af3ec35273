{{/* What the schema can't say in words that name the cure. */}}
{{- define "watchproxy.checks" -}}
{{- $v := .Values -}}
{{- if gt (int (include "watchproxy.maxReplicas" .)) 1 -}}
  {{- if not (or (include "watchproxy.tlsSecret" .) (include "watchproxy.stateSecret" .)) -}}
    {{- fail "several replicas need one certificate: set rbac.create, tls.secretName or tls.certManager.enabled" -}}
  {{- else if not (include "watchproxy.interchangeable" .) -}}
    {{- fail "several replicas need the same signing keys: set rbac.create or issuedTokens.secretName" -}}
  {{- end -}}
{{- end -}}
{{- if and $v.tls.secretName $v.tls.certManager.enabled -}}
  {{- fail "tls.secretName and tls.certManager.enabled exclude each other: set one" -}}
{{- end -}}
{{- if and $v.tls.certManager.enabled (not (dig "serviceNames" true $v.tls.certManager)) (not $v.tls.certManager.dnsNames) -}}
  {{- fail "the certificate would have no name: set tls.certManager.dnsNames" -}}
{{- end -}}
{{- range $v.extraVolumes -}}
  {{- if regexMatch "^(home|config|tls|tokens|helm-test|cluster-[0-9]+)$" .name -}}
    {{- fail (printf "extraVolumes: the chart has a volume named %s: choose another name" .name) -}}
  {{- end -}}
{{- end -}}
{{- if not (or $v.inCluster $v.kubeconfigSecrets ($v.clusterSecrets).namespaces) -}}
  {{- fail "there is no cluster to serve: set inCluster, kubeconfigSecrets or clusterSecrets.namespaces" -}}
{{- end -}}
{{- with include "watchproxy.connectPort" . -}}
  {{- if not (or (include "watchproxy.tlsSecret" $) (include "watchproxy.stateSecret" $)) -}}
    {{- fail "attached clusters keep the proxy's CA, so it must outlast the pod: set rbac.create, tls.secretName or tls.certManager.enabled" -}}
  {{- else if eq (int .) (int $v.service.port) -}}
    {{- fail "connect.port and service.port are the same: change one" -}}
  {{- end -}}
{{- end -}}
{{- if and ($v.clusterSecrets).execEnv (not ($v.clusterSecrets).exec) -}}
  {{- fail "clusterSecrets.execEnv has no use without clusterSecrets.exec" -}}
{{- end -}}
{{- if not (or $v.serviceAccount.create $v.serviceAccount.name) -}}
  {{- fail "serviceAccount.create is false: set serviceAccount.name" -}}
{{- end -}}
{{- if and $v.networkPolicy.enabled (not $v.networkPolicy.consumers) -}}
  {{- fail "the NetworkPolicy would let no consumer in: set networkPolicy.consumers" -}}
{{- end -}}
{{- if and $v.networkPolicy.enabled $v.serviceMonitor.enabled (not $v.networkPolicy.scrapers) -}}
  {{- fail "the NetworkPolicy would keep Prometheus out: set networkPolicy.scrapers" -}}
{{- end -}}
{{- with get $v.config "max-cache-bytes" -}}
  {{- if ge (int64 (include "watchproxy.bytes" .)) (div (mul (include "watchproxy.bytes" $v.resources.limits.memory) 80) 100) -}}
    {{- fail "config.max-cache-bytes doesn't fit in 80% of the memory limit: lower it, or raise resources.limits.memory" -}}
  {{- end -}}
{{- end -}}
{{- range concat $v.rbac.rules $v.rbac.extraRules -}}
  {{- if and (not $v.rbac.allowSecrets) (or (has "" .apiGroups) (has "*" .apiGroups)) (or (has "secrets" .resources) (has "*" .resources)) -}}
    {{- fail (printf "the rule %s lets the proxy read Secrets: narrow it, or set rbac.allowSecrets" (toJson .)) -}}
  {{- end -}}
{{- end -}}
{{- end }}

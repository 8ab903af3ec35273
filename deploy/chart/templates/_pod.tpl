{{/* What the proxy's pods and the pod of `helm test` have in common. */}}

{{/* The config is part of the pod, so that a pod of an earlier revision never gets that of a later one. */}}
{{- define "watchproxy.podAnnotations" -}}
{{- merge (dict "watchproxy.io/config" (include "watchproxy.config" .)) .Values.podAnnotations | toYaml -}}
{{- end }}

{{- define "watchproxy.pod" -}}
serviceAccountName: {{ include "watchproxy.serviceAccount" . }}
automountServiceAccountToken: {{ not (empty (include "watchproxy.hasToken" .)) }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "hostAliases" "initContainers" }}
{{- with get $.Values $field }}
{{- dict $field . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "watchproxy.container" -}}
{{- with .Values.image -}}
image: {{ print .repository (ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest) (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* How a container finds the clusters and the certificate. */}}
{{- define "watchproxy.files" -}}
{{- $tlsSecret := include "watchproxy.tlsSecret" . -}}
{{- $keySecret := and .Values.issuedTokens.enabled .Values.issuedTokens.secretName -}}
{{- $clusters := keys .Values.kubeconfigSecrets | sortAlpha -}}
{{- $noClusterFiles := not (or $clusters .Values.inCluster) -}}
env:
  {{- /* Exec plugins keep their caches there. */}}
  - name: HOME
    value: /var/lib/watchproxy
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
volumeMounts:
  - {name: home, mountPath: /var/lib/watchproxy}
  - {name: config, mountPath: /etc/watchproxy/config, readOnly: true}
  {{- if $tlsSecret }}
  - {name: tls, mountPath: /etc/watchproxy/tls, readOnly: true}
  {{- end }}
  {{- if $keySecret }}
  - {name: tokens, mountPath: /etc/watchproxy/tokens, readOnly: true}
  {{- end }}
  {{- range $i, $name := $clusters }}
  - {name: cluster-{{ $i }}, mountPath: /etc/watchproxy/clusters/{{ $name }}, readOnly: true}
  {{- end }}
  {{- if $noClusterFiles }}
  - {name: cluster-0, mountPath: /etc/watchproxy/clusters, readOnly: true}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "watchproxy.volumes" -}}
{{- $tlsSecret := include "watchproxy.tlsSecret" . -}}
{{- $keySecret := and .Values.issuedTokens.enabled .Values.issuedTokens.secretName -}}
{{- $clusters := keys .Values.kubeconfigSecrets | sortAlpha -}}
{{- $noClusterFiles := not (or $clusters .Values.inCluster) -}}
volumes:
  - name: home
    emptyDir: {sizeLimit: 16Mi}
  - name: config
    projected:
      sources:
        - downwardAPI:
            items:
              - {path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['watchproxy.io/config']"}}
        - configMap:
            name: {{ include "watchproxy.name" . }}
            items: [{key: denied-tokens, path: denied-tokens}]
  {{- with $tlsSecret }}
  - name: tls
    secret: {secretName: {{ quote . }}}
  {{- end }}
  {{- with $keySecret }}
  - name: tokens
    secret: {secretName: {{ quote . }}}
  {{- end }}
  {{- range $i, $name := $clusters }}
  - name: cluster-{{ $i }}
    secret: {secretName: {{ get $.Values.kubeconfigSecrets $name | quote }}, optional: true}
  {{- end }}
  {{- if $noClusterFiles }}
  - name: cluster-0
    emptyDir: {}
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

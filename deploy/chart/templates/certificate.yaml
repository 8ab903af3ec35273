{{- if .Values.tls.certManager.enabled -}}
{{- $name := include "watchproxy.name" . -}}
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "watchproxy.metadata" (list . "") }}
spec:
  secretName: {{ include "watchproxy.tlsSecret" . }}
  {{- $dnsNames := .Values.tls.certManager.dnsNames }}
  {{- if (dig "serviceNames" true .Values.tls.certManager) }}
  {{- $dnsNames = concat (include "watchproxy.serviceNames" . | fromYamlArray) $dnsNames }}
  commonName: {{ $name }}
  {{- end }}
  dnsNames:
    {{- toYaml $dnsNames | nindent 4 }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- .Values.tls.certManager.issuerRef | default (dict "name" (print $name "-ca")) | toYaml | nindent 4 }}
{{- if not .Values.tls.certManager.issuerRef }}
{{- /* Consumers keep a copy of the CA, so it must outlast the serving certificate's renewals. */}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "watchproxy.metadata" (list . "-ca") }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "watchproxy.metadata" (list . "-ca") }}
spec:
  secretName: {{ $name }}-ca
  commonName: {{ $name }}-ca
  isCA: true
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "watchproxy.metadata" (list . "-root") }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}

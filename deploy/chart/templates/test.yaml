{{/* Takes the root, a suffix for the pod's name, and its annotations. Each test is a pod, or --logs would fail. */}}
{{- define "watchproxy.test" -}}
{{- $root := first . -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "watchproxy.name" $root }}{{ index . 1 }}
  namespace: {{ quote $root.Release.Namespace }}
  labels:
    {{- merge (include "watchproxy.testLabels" $root | fromYaml) $root.Values.podLabels | toYaml | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- last . | toYaml | nindent 4 }}
spec:
  restartPolicy: Never
  {{- include "watchproxy.pod" $root | nindent 2 }}
  containers:
    - name: doctor
      {{- include "watchproxy.container" $root | nindent 6 }}
      resources: {{ toJson $root.Values.resources }}
{{- end }}

{{- $annotations := include "watchproxy.podAnnotations" . | fromYaml -}}
{{ include "watchproxy.test" (list . "-test" $annotations) }}
      args: [doctor, --config=/etc/watchproxy/config/config.yaml]
      {{- include "watchproxy.files" . | nindent 6 }}
  {{- include "watchproxy.volumes" . | nindent 2 }}

{{- /* A public issuer's CA is not published. */}}
{{- $hasCA := and (include "watchproxy.caConfigMap" .) (or (not .Values.tls.certManager.enabled) (dig "serviceNames" true .Values.tls.certManager)) }}
{{- if and .Values.inCluster $hasCA }}
{{- $url := printf "https://%s.%s.svc:%d/k8s/clusters/in-cluster" (include "watchproxy.name" .) .Release.Namespace (int .Values.service.port) }}
{{- $cluster := dict "server" $url "certificate-authority" "ca.crt" "tls-server-name" (include "watchproxy.hosts" . | fromYamlArray | first) }}
{{- $_ := set $annotations "watchproxy.io/kubeconfig" (toYaml (dict "current-context" "through-the-service"
    "contexts" (list (dict "name" "through-the-service" "context" (dict "cluster" "proxy" "user" "pod")))
    "clusters" (list (dict "name" "proxy" "cluster" $cluster))
    "users" (list (dict "name" "pod" "user" (dict "tokenFile" "/var/run/secrets/kubernetes.io/serviceaccount/token"))))) }}
---
{{ include "watchproxy.test" (list . "-test-consumer" $annotations) }}
      {{- /* One namespace, since the proxy will hold what this watches. */}}
      args: [doctor, --kubeconfig=/etc/watchproxy/test/kubeconfig, --namespace={{ first .Values.rbac.namespaces | default .Release.Namespace }}]
      volumeMounts:
        - {name: helm-test, mountPath: /etc/watchproxy/test, readOnly: true}
  {{- include "watchproxy.volumes" . | nindent 2 }}
    - name: helm-test
      projected:
        sources:
          - configMap: {name: {{ include "watchproxy.caConfigMap" . }}, optional: true}
          - downwardAPI:
              items:
                - {path: kubeconfig, fieldRef: {fieldPath: "metadata.annotations['watchproxy.io/kubeconfig']"}}
{{- end }}

{{- if and (.Values.flowSchema).enabled .Values.inCluster -}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- /* Releases of one name in two namespaces must not share it. */}}
  name: {{ printf "%s.%s" (include "watchproxy.name" .) .Release.Namespace | quote }}
  labels:
    {{- include "watchproxy.labels" . | nindent 4 }}
spec:
  matchingPrecedence: {{ .Values.flowSchema.matchingPrecedence | default 1000 | int }}
  priorityLevelConfiguration:
    name: {{ .Values.flowSchema.priorityLevel | default "workload-high" | quote }}
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "watchproxy.serviceAccount" . }}, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - {verbs: [list, watch], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: [get], nonResourceURLs: ["*"]}
{{- end }}

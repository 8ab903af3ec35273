apiVersion: v1
kind: ConfigMap
metadata:
  name: demo
data:
  value: {{ .Values.value }}
---
apiVersion: {{ .Values.apiVersion }}
kind: {{ .Values.kind }}
metadata:
  name: demo
spec:
  value: {{ .Values.value }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: demo
spec:
  selector:
    matchLabels: {app: demo}
  template:
    metadata:
      labels: {app: demo}
    spec:
      containers:
        - name: demo
          image: demo:{{ .Values.value }}

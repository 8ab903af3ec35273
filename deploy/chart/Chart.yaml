apiVersion: v2
name: watchproxy
description: A Kubernetes API proxy that shares watches and keeps them alive
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"

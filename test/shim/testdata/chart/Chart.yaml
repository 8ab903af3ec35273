apiVersion: v2
name: demo
version: 1.0.0
# A version with a pre-release suffix would not satisfy this.
kubeVersion: ">=1.25.0"

package bed

import "encoding/json"

// Secrets returns the path of the Secrets in one namespace.
func Secrets(namespace string) string { return Collection("v1", "secrets", namespace) }

// ArgoConfig returns the config of an Argo CD cluster Secret for one user of an endpoint.
func ArgoConfig(endpoint Endpoint, user User) Map {
	config := Map{"tlsClientConfig": Map{"caData": endpoint.CA, "certData": user.Cert, "keyData": user.Key}}
	if user.Token != "" {
		config["bearerToken"] = user.Token
	}
	return config
}

// ArgoSecret returns Argo CD's Secret "cluster-NAME" for a cluster. It also serves as a merge patch.
func ArgoSecret(t T, name, server string, config Map) Map {
	t.Helper()
	text, err := json.MarshalIndent(config, "", "  ")
	Check(t, err)
	return Map{
		"metadata":   Map{"name": "cluster-" + name, "labels": Map{"argocd.argoproj.io/secret-type": "cluster"}},
		"stringData": Map{"name": name, "server": server, "config": string(text)},
	}
}

// ClusterAPISecret returns Cluster API's Secret "NAME-kubeconfig" for a context. It also serves as a merge patch.
func ClusterAPISecret(t T, context KubeContext) Map {
	t.Helper()
	return Map{
		"metadata": Map{"name": context.Name + "-kubeconfig", "labels": Map{"cluster.x-k8s.io/cluster-name": context.Name}},
		"type":     "cluster.x-k8s.io/secret",
		"data":     Map{"value": KubeconfigBytes(t, context)},
	}
}

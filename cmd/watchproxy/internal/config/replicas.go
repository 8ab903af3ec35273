package config

import (
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// Replicas is what makes several proxies one service. Each part is optional.
type Replicas struct {
	// StateSecret and CAConfigMap are NAMESPACE/NAME, in the cluster that would hold the cluster Secrets.
	StateSecret, CAConfigMap string
	PeerMetricsURL           string
}

func (r *Replicas) flags() []declaration {
	object := optional(func(s string) error {
		namespace, name, _ := strings.Cut(s, "/")
		return want(len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) == 0, "NAMESPACE/NAME")
	})
	plainURL := optional(func(s string) error {
		u, err := url.Parse(s)
		return want(err == nil && u.Scheme == "http" && u.Hostname() != "", "a URL such as http://proxies:7445/metrics")
	})
	return []declaration{
		{"state-secret", text(&r.StateSecret, "NAMESPACE/NAME", object), "share the generated CA and signing key through this Secret"},
		{"ca-configmap", text(&r.CAConfigMap, "NAMESPACE/NAME", object), "publish the CA that consumers must trust in this ConfigMap"},
		{"peer-metrics-url", text(&r.PeerMetricsURL, "URL", plainURL), "at the start, stay unready while the replica there serves what this one can't"},
	}
}

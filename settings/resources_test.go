package settings

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestAMisspeltResourceIsAnErrorThatSuggestsTheRightOne(t *testing.T) {
	for glob, want := range map[string]string{
		"sercets": `"secrets"`, "Secret": `"secrets"`, "configmap": `"configmaps"`, "secret.*": `"secrets"`,
		"ingress": `"ingresses"`, "networkpolicy": `"networkpolicies"`, "clusterrolebindgs": `"clusterrolebindings"`,
		"cm": `"configmaps"`, "sts": `"statefulsets"`, "pvcs": `"persistentvolumeclaims"`,
		"certificate": `"certificates"`, "rules": "rules.example.com",
		"secret.": `"secrets."`, "deployment.apps": `"deployments.apps"`, "deployments.": `"deployments.apps"`,
		"deployments.app": `"deployments.apps"`, "*.app": `"*.apps"`, "secrets.core": `"secrets."`,
		"roles.rbac": `"roles.rbac.authorization.k8s.io"`, "leases.coordinaton.k8s.io": `"leases.coordination.k8s.io"`,
		"jobs.v1.batch": "leave the version out", "secrets.v1": "leave the version out",
		"pods,secrets": "not a RESOURCE", "pods;secrets": "not a RESOURCE", "secrets\u00a0": "not a RESOURCE",
	} {
		if err := (Resources{glob}).Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", glob, err, want)
		}
	}
}

func TestRealResourcesCanBeNamed(t *testing.T) {
	for _, glob := range []string{
		"*", "Pods", "pod*.", "events.", "*.apps", "*.*.example.com", "routes", "pools", "rules.example.com",
		"pods.metrics.k8s.io", "secret.example.com", "redis.example.com", "gateways.networking.x-k8s.io",
		"novelties.apps", "codebases.v2.example.com", "[a-c]*",
	} {
		if err := (Resources{glob}).Validate(); err != nil {
			t.Error(err)
		}
	}
}

func TestSecretsAreCachedOnlyIfThatIsAskedFor(t *testing.T) {
	secrets, pods := schema.GroupResource{Resource: "secrets"}, schema.GroupResource{Resource: "pods"}
	c := DefaultCluster()
	c.NoCache = Resources{"pods"}
	if !c.NeverCaches(secrets) || !c.NeverCaches(pods) {
		t.Error("NoCache does not add to the default")
	}
	if c.CacheSecrets = true; c.NeverCaches(secrets) || !c.NeverCaches(pods) {
		t.Error("CacheSecrets lifts more or less than the default")
	}
	if c.NoCache = (Resources{"secrets"}); !c.NeverCaches(secrets) {
		t.Error("CacheSecrets wins over NoCache")
	}
}

func TestABlankNamespaceSelectorIsRefused(t *testing.T) {
	if err := (View{NamespaceSelector: " "}).Validate("team"); err == nil {
		t.Error("a selector that picks every namespace is accepted")
	}
}

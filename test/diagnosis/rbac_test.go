package diagnosis_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// printedManifest cuts the manifest out of doctor's text, as a user would.
func printedManifest(t *testing.T, result bed.Result) string {
	t.Helper()
	_, rest, found := strings.Cut(result.Stdout, "\n# Give this to")
	manifest, _, _ := strings.Cut(rest, "\n\n")
	if !found || result.Code != 1 {
		t.Fatalf("want a manifest and exit code 1: %+v", result)
	}
	return "#" + manifest
}

func refused(t *testing.T, client *bed.Client, method, path string) {
	t.Helper()
	if code := client.Do(method, path, nil).Code; code != http.StatusForbidden {
		t.Errorf("the manifest gave too much: %s %s got %d", method, path, code)
	}
}

func sharedWatch(client *bed.Client, path string) error {
	watch, err := client.TryWatch(path)
	if err != nil {
		return err
	}
	defer watch.Close()
	if watch.Source() != "cache" {
		return fmt.Errorf("the watch is %d from %s, because of %s", watch.Code, watch.Source(), watch.Reason())
	}
	return watch.Err()
}

func TestDoctorsManifestLetsARunningProxyShareWatches(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	own := admin.NewServiceAccount(namespace, "watchproxy")
	config := kubeconfig(t, cluster.Endpoint, own)
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: config, Args: []string{"--max-backoff=100ms", "--not-found-timeout=200ms", "--share-at-once"}})
	consumer, path := proxy.Client(bed.Admin), bed.ConfigMaps(namespace)
	waitFault(t, proxy, "leaf", "rbac", func() { _ = sharedWatch(consumer, path) })

	text := doctorText(t, config, "--resource=configmaps", "-n", namespace)
	says(t, "doctor", text.Stdout, "leaf", "FAULT", own.Name, "configmaps", "kind: ServiceAccount", "kind: Role\n")
	apply(t, cluster, printedManifest(t, text))

	bed.Eventually(t, func() error { return sharedWatch(consumer, path) })
	doctor(t, config, "--resource=configmaps", "-n", namespace)["leaf"].isHealthy(t)
	refused(t, cluster.Client(own), http.MethodGet, bed.ConfigMaps(""))
	refused(t, cluster.Client(own), http.MethodDelete, path)
}

func TestTheManifestInStatusHealsARunningProxy(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	own := cluster.NewCertificateUser(`R&D "proxy": <1>`)
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: kubeconfig(t, cluster.Endpoint, own), Args: []string{"--max-backoff=100ms", "--not-found-timeout=200ms", "--share-at-once"},
	})
	consumer, path := proxy.Client(bed.Admin), bed.Collection("apps/v1", "deployments", "")
	f := waitFault(t, proxy, "leaf", "rbac", func() { _ = sharedWatch(consumer, path) })
	says(t, "/status", f.Cause+f.Cure, fmt.Sprintf("user %q", own.Name), "deployments.apps", "ClusterRole", "list and watch")
	proxy.WaitLog("RBAC does not let user")

	apply(t, cluster, f.Manifest)
	bed.Eventually(t, func() error { return sharedWatch(consumer, path) })
	refused(t, cluster.Client(own), http.MethodGet, "/api/v1/secrets")
}

func TestDoctorsManifestLetsARunningProxyImpersonate(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	own, namespace := cluster.NewUser(), admin.NewNamespace()
	collector := "system:serviceaccount:" + namespace + ":collector"
	admin.Grant(bed.User{Name: collector}, namespace, bed.Read("configmaps"))
	config := kubeconfig(t, cluster.Endpoint, own)
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: config})
	as := []string{"--as=" + collector, "--as-group=collectors"}
	consumer := proxy.Client(proxy.Issue(as...))
	says(t, "the refusal", message(consumer.Do(http.MethodGet, bed.ConfigMaps(namespace), nil)), own.Name, "impersonate", "collector")

	doctor(t, config, as...)["leaf"].has(t, "fault", "impersonation", own.Name, `impersonate serviceaccounts "collector"`)
	apply(t, cluster, printedManifest(t, doctorText(t, config, as...)))
	bed.Eventually(t, func() error { return consumer.Probe(bed.ConfigMaps(namespace)) })
	refused(t, cluster.Client(own).As("admin"), http.MethodGet, "/version")
	refused(t, cluster.Client(own).As(collector, "system:masters"), http.MethodGet, "/version")
}

func TestOneManifestCoversAllOfAContextsImpersonation(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	config := bed.Kubeconfig(t, bed.KubeContext{Name: "leaf", Endpoint: cluster.Endpoint, User: cluster.NewUser(), UserFields: bed.Map{
		"as": bed.Reader.Name, "as-uid": "007", "as-groups": []string{"yes", "R&D"}, "as-user-extra": bed.Map{"example.com/Scope": []string{"a", "b"}},
	}})
	refusal := `impersonate users "proxy"`
	if assets.KubeVersion() >= "1.36" { // whose constrained impersonation names the request instead
		refusal = `may not impersonate-on:user-info:get the path "/version"`
	}
	apply(t, cluster, doctor(t, config)["leaf"].has(t, "fault", "impersonation", refusal).Manifest)
	bed.WaitFor(t, "the cluster is healthy", true, func() bool { return doctor(t, config, "--resource=pods")["leaf"].OK })
}

func TestACredentialThatReadsSomethingIsNoFault(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	own := cluster.NewUser()
	config := kubeconfig(t, cluster.Endpoint, own)
	if manifest := doctor(t, config)["leaf"].has(t, "fault", "rbac", own.Name).Manifest; strings.Contains(manifest, `"secrets"`) || !strings.Contains(manifest, `"pods"`) {
		t.Errorf("want pods, and not secrets, which are never cached:\n%s", manifest)
	}
	doctor(t, config, "--mode=forward")["leaf"].isHealthy(t)

	cluster.Client(bed.Admin).Grant(own, "", bed.Read("pods"), bed.Allow("nodes", "list"))
	doctor(t, config, "--resource=nodes")["leaf"].has(t, "fault", "rbac", "nodes") // it can't watch them
	narrow := doctor(t, config)["leaf"]
	narrow.isHealthy(t)
	narrow.has(t, "note", "rbac", "--resource")
	doctor(t, config, "--resource=gizmos")["leaf"].has(t, "fault", "not-found", `"gizmos"`, "plural")
	says(t, "doctor", doctorText(t, config, "--resource=pod").Stderr, `"pod"`, "plural", `"pods"`)
}

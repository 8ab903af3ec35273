package diagnosis_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// brokenCluster is a kubeconfig entry with one fault, and what must be said of it.
type brokenCluster struct {
	bed.KubeContext
	kind  string
	words []string
}

func brokenClusters(t *testing.T, cluster *bed.Cluster) (all []brokenCluster, kubeconfig string) {
	var contexts []bed.KubeContext
	add := func(c bed.KubeContext, kind string, words ...string) {
		if c.Endpoint.URL == "" {
			c.Endpoint = cluster.Endpoint
		}
		if c.User.Name == "" && c.UserFields == nil {
			c.User = bed.Reader
		}
		all, contexts = append(all, brokenCluster{c, kind, words}), append(contexts, c)
	}
	at := func(host string) bed.Endpoint { return bed.Endpoint{URL: "https://" + host, CA: cluster.CA} }
	past := x509.Certificate{
		Subject: pkix.Name{CommonName: "old"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Date(2019, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC),
	}
	hanging := relay.StartTCP(t, cluster.Endpoint)
	hanging.Hang()
	expired := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	expired.SetCertificate(expired.Authority.Issue(t, past))
	throttling := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	throttling.Use(relay.Handle(relay.Resource("configmaps"), relay.Status{Code: http.StatusTooManyRequests, RetryAfter: 1}))
	plugin := bed.Map{"exec": bed.Map{"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "false"}}

	// No resolver sends a query for a name with an empty label.
	add(bed.KubeContext{Name: "dns", Endpoint: at("leaf..invalid")}, "dns", "leaf..invalid", "does not resolve", "DNS")
	add(bed.KubeContext{Name: "refused", Endpoint: at(bed.FreeAddress(t))}, "refused", "connection was refused", "API server is running")
	add(bed.KubeContext{Name: "hanging", Endpoint: hanging.Endpoint}, "timeout", "did not answer in time", "firewalls")
	add(bed.KubeContext{Name: "other-ca", Endpoint: bed.Endpoint{URL: cluster.URL, CA: bed.NewCA(t).Cert}}, "unknown-ca", "not signed by a CA", "certificate-authority")
	add(bed.KubeContext{Name: "other-name", ClusterFields: bed.Map{"tls-server-name": "other.test"}}, "wrong-name", "other.test", "but for localhost, 127.0.0.1", "tls-server-name")
	add(bed.KubeContext{Name: "expired", Endpoint: expired.Endpoint}, "expired-certificate", "expired at 2020-01-02", "Renew")
	add(bed.KubeContext{Name: "bad-token", User: bed.Stranger}, "credential", "rejected the credential", "kubeconfig user", "Renew")
	add(bed.KubeContext{Name: "old-client", User: bed.User{Name: "old", KeyPair: cluster.ClientCA.Issue(t, past)}}, "credential", "client certificate", "expired at 2020-01-02")
	add(bed.KubeContext{Name: "plugin", UserFields: plugin}, "exec-plugin", "exec plugin", "exit status 1", "by hand")
	add(bed.KubeContext{Name: "throttled", Endpoint: throttling.Endpoint}, "throttled", "throttling", "FlowSchema")
	add(bed.KubeContext{Name: "no-file", UserFields: bed.Map{"tokenFile": "missing-token"}}, "kubeconfig", "missing-token", "no such file")
	return all, bed.Kubeconfig(t, append(contexts, bed.KubeContext{Name: "healthy", Endpoint: cluster.Endpoint, User: bed.Reader})...)
}

func TestDoctorTellsEachFaultApart(t *testing.T) {
	t.Parallel()
	broken, kubeconfig := brokenClusters(t, bed.Shared(t))
	clusters := doctor(t, kubeconfig, "--all-contexts", "--resource=configmaps")
	for _, c := range broken {
		clusters[c.Name].has(t, "fault", c.kind, c.words...)
	}
	clusters["healthy"].isHealthy(t)
}

type fault struct{ Kind, Cluster, Identity, Cause, Cure, Manifest string }

type clusterStatus struct {
	Name, State string
	LastError   *fault
	Streams     []struct{ LastError *fault }
}

func statusOf(proxy *bed.Proxy, name string) clusterStatus {
	var report struct{ Clusters []clusterStatus }
	proxy.Status(&report)
	for _, c := range report.Clusters {
		if c.Name == name {
			return c
		}
	}
	return clusterStatus{}
}

// waitFault returns the fault of that kind from /status. Meanwhile, demand keeps the proxy asking.
func waitFault(t *testing.T, proxy *bed.Proxy, name, kind string, demand func()) (found *fault) {
	t.Helper()
	bed.Eventually(t, func() error {
		demand()
		status := statusOf(proxy, name)
		faults := []*fault{status.LastError}
		for _, stream := range status.Streams {
			faults = append(faults, stream.LastError)
		}
		for _, found = range faults {
			if found != nil && found.Kind == kind {
				return nil
			}
		}
		return fmt.Errorf("/status has no %s fault for %s: %+v", kind, name, status.LastError)
	})
	return found
}

func message(response *bed.Response) string {
	var status struct{ Message string }
	if json.Unmarshal(response.Body, &status) != nil {
		return string(response.Body)
	}
	return status.Message
}

// logged returns the log's lines that have all the words.
func logged(proxy *bed.Proxy, words ...string) (lines []string) {
	for line := range strings.Lines(proxy.Log()) {
		if missing(line, words) == "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestARunningProxyNamesEachFault(t *testing.T) {
	t.Parallel()
	broken, kubeconfig := brokenClusters(t, bed.Shared(t))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig, Args: []string{"--all-contexts", "--dead-connection-timeout=6s", "--share-at-once"}})
	for _, c := range broken {
		t.Run(c.Name, func(t *testing.T) {
			// A stranger is told only the kind. No token can be issued for a context that can't be used.
			user, words := bed.Admin, []string{fmt.Sprintf("kind %q", c.kind)}
			if c.kind != "kubeconfig" {
				user, words = proxy.Issue("--context="+c.Name, "--as-proxy"), c.words
			}
			response := bed.NewClient(t, proxy.Cluster(c.Name), user).Do(http.MethodGet, bed.ConfigMaps("default")+"?resourceVersion=0", nil)
			switch {
			case c.kind == "throttled" && response.Code == http.StatusTooManyRequests:
				// The cluster has answered for itself.
			case response.Code == http.StatusServiceUnavailable:
				says(t, "the 503", message(response), append(words, fmt.Sprintf("cluster %q", c.Name))...)
			default:
				t.Errorf("got %d %s", response.Code, response.Body)
			}
			f := waitFault(t, proxy, c.Name, c.kind, func() {})
			says(t, "/status", f.Cluster+" "+f.Identity+" "+f.Cause+" "+f.Cure, append(c.words, c.Name)...)
			bed.WaitFor(t, "the fault is in the log", true, func() bool {
				return len(logged(proxy, append(c.words, "fault ", `"kind":"`+c.kind, c.Name)...)) > 0
			})
		})
	}
	bed.NewClient(t, proxy.Cluster("healthy"), bed.Admin).List(bed.ConfigMaps("default"))
}

func TestALastingFaultIsLoggedWhenItStartsAndEnds(t *testing.T) {
	t.Parallel()
	link := relay.StartTCP(t, bed.Shared(t).Endpoint)
	link.Refuse()
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=50ms")
	client := proxy.Client(bed.Admin)
	for range 20 {
		for _, path := range []string{bed.ConfigMaps("default"), "/api/v1/namespaces/default"} {
			if response := client.Do(http.MethodGet, path, nil); response.Code != http.StatusServiceUnavailable || response.Header.Get("Retry-After") == "" {
				t.Fatalf("got %d %v %s", response.Code, response.Header, response.Body)
			}
		}
	}
	link.Heal()
	bed.Eventually(t, func() error { return client.Probe(bed.ConfigMaps("default")) })
	bed.WaitFor(t, "the cluster's state", "ready", func() string { return statusOf(proxy, "test").State })
	proxy.WaitLog("fault ended")
	if starts, ends := logged(proxy, "connection was refused"), logged(proxy, "fault ended"); len(starts) != 1 || len(ends) != 1 {
		t.Errorf("want one line for each:\n%s\n%s", starts, ends)
	}
}

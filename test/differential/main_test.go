// Package differential_test sends the same lists and watches to the proxy and to a real API server, and compares the answers.
//
// The tests share one cluster. One that compares a whole resource has that resource to itself.
package differential_test

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestMain(m *testing.M) {
	// The tests wait more than they compute. The command line still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	os.Exit(bed.RunTests(m))
}

var (
	// oldServer has no streaming lists, and its bookmarks don't move a quiet resource's version.
	oldServer = strings.HasPrefix(assets.KubeVersion(), "1.2")
	// unorderedServer answers lists from its watch cache in no order.
	unorderedServer = strings.HasPrefix(assets.KubeVersion(), "1.25.")
)

// patient keeps the proxy from dropping a WebSocket that a test reads, and so answers pings on, only at its end.
const patient = "--stalled-consumer-timeout=10m"

const (
	streaming     = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	changesOnly   = "sendInitialEvents=false&resourceVersionMatch=NotOlderThan"
	notOlderThan  = "resourceVersionMatch=NotOlderThan&resourceVersion="
	exactly       = "resourceVersionMatch=Exact&resourceVersion="
	futureVersion = "999999999"
	shared        = "cache/shared"
)

// side is the administrator's way to the cluster: direct, or through a proxy.
type side struct {
	*bed.Client
	endpoint bed.Endpoint
}

func newSide(t *testing.T, endpoint bed.Endpoint) side {
	t.Helper()
	return side{bed.NewClient(t, endpoint, bed.Admin), endpoint}
}

// rig is a proxy, the relay behind it, and the shared cluster.
type rig struct {
	cluster         *bed.Cluster
	link            *relay.HTTP
	proxy           *bed.Proxy
	direct, proxied side
}

// shareAtOnce lets one consumer stand for a crowd.
const shareAtOnce = "--share-at-once"

// mode is whether a proxy's streams are shared from their first reader.
type mode bool

const crowd, alone mode = true, false

func (m mode) flag() string { return fmt.Sprint(shareAtOnce, "=", bool(m)) }

func (m mode) String() string { return map[mode]string{crowd: "shared", alone: "owned"}[m] }

// start returns a proxy that shares at once.
func start(t *testing.T, args ...string) rig {
	t.Helper()
	return startAs(t, bed.Reader, args...)
}

// startAs gives the proxy a credential of the test's choice.
func startAs(t *testing.T, own bed.User, args ...string) rig {
	t.Helper()
	cluster := bed.Shared(t)
	link := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "test", Endpoint: link.Endpoint, User: own}),
		Args:       append([]string{"--max-backoff=200ms", "--bookmark-wait-bytes=256Ki", patient, shareAtOnce}, args...),
	})
	return rig{cluster, link, proxy, newSide(t, cluster.Endpoint), newSide(t, proxy.Endpoint)}
}

// byProxy matches the requests that carry the proxy's own credential.
func byProxy(match relay.Match) relay.Match { return match.And(relay.Token(bed.Reader.Token)) }

// origin is who answered and why, such as "cache/shared".
func origin(r *bed.Response) string { return r.Source() + "/" + r.Reason() }

func expectOrigin(t *testing.T, what string, r *bed.Response, allowed ...string) {
	t.Helper()
	if !slices.Contains(allowed, origin(r)) {
		t.Errorf("%s: answered %d as %s, want one of %v", what, r.Code, origin(r), allowed)
	}
}

func expectEqual[V comparable](t *testing.T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func number(t *testing.T, resourceVersion string) uint64 {
	t.Helper()
	version, err := strconv.ParseUint(resourceVersion, 10, 64)
	bed.Check(t, err)
	return version
}

// query joins parameters onto a path, leaving out the empty ones.
func query(path string, parameters ...string) string {
	for _, parameter := range parameters {
		if parameter != "" {
			path = bed.Query(path, parameter)
		}
	}
	return path
}

// awaitVersion waits until the side's cache of a collection has reached a version.
func (s side) awaitVersion(t *testing.T, f format, path, version string) {
	t.Helper()
	bed.Eventually(t, func() error {
		answer := s.list(t, f, query(path, notOlderThan+version))
		if answer.Source() == "forward" {
			return fmt.Errorf("%s at %s is answered as %s", path, version, origin(answer))
		}
		return answer.Err()
	})
}

// kind is a resource, and what it takes to make one of its objects.
type kind struct {
	apiVersion, name, resource string
	clusterScoped              bool
	body                       bed.Map
}

func (k kind) path(namespace string) string {
	if k.clusterScoped {
		namespace = ""
	}
	return bed.Collection(k.apiVersion, k.resource, namespace)
}

// object has a label "tier", and a note that changes with each call. It also serves as a merge patch.
func (k kind) object(name, tier string) bed.Map {
	metadata := bed.Map{"name": name, "labels": bed.Map{"tier": tier}, "annotations": bed.Map{"note": `<"é\ ` + "\u2028}" + rand.Text()}}
	return bed.Map{"apiVersion": k.apiVersion, "kind": k.name, "metadata": metadata}.With(k.body)
}

var podTemplates = kind{apiVersion: "v1", name: "PodTemplate", resource: "podtemplates", body: bed.Map{"template": podBody}}

var podBody = bed.Map{"spec": bed.Map{"containers": []bed.Map{{"name": "main", "image": "none"}}}}

// seed makes a namespace with many PodTemplates. It writes them straight to etcd, at a twentieth of the API's cost.
func (r rig) seed(t *testing.T, count int) (path string) {
	t.Helper()
	const maxOperations = 128
	namespace := r.direct.NewNamespace()
	etcd := bed.NewClient(t, bed.Endpoint{URL: r.cluster.EtcdURL()}, bed.Anonymous)
	var puts []bed.Map
	var answer struct{ Header struct{ Revision string } }
	for i := range count {
		name := fmt.Sprintf("seed-%04d", i)
		metadata := bed.Map{"name": name, "namespace": namespace, "uid": rand.Text(), "creationTimestamp": "2025-01-01T00:00:00Z"}
		value, err := json.Marshal(podTemplates.object(name, "").With(bed.Map{"metadata": metadata}))
		bed.Check(t, err)
		puts = append(puts, bed.Map{"requestPut": bed.Map{"key": []byte("/registry/podtemplates/" + namespace + "/" + name), "value": value}})
		if len(puts) == maxOperations || i == count-1 {
			etcd.Must(http.MethodPost, "/v3/kv/txn", bed.Map{"success": puts}).Decode(t, &answer)
			puts = nil
		}
	}
	r.direct.awaitVersion(t, plainJSON, query(podTemplates.path(namespace), "fieldSelector=metadata.name=none"), answer.Header.Revision)
	return podTemplates.path(namespace)
}

// report is the part of /status that the tests read.
type report struct {
	Streams   []struct{ Resource, Namespace, State string }
	Consumers []struct{ Source string }
}

func (r rig) report() report {
	var status struct{ Clusters []report }
	r.proxy.Status(&status)
	return status.Clusters[0]
}

// sharedWatches counts the consumers that read a shared stream at present.
func (r rig) sharedWatches() (count int) {
	for _, consumer := range r.report().Consumers {
		if consumer.Source == "cache" {
			count++
		}
	}
	return count
}

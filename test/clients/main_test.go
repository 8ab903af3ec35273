// Package clients_test runs real clients through the built proxy, with nothing changed but their server and CA.
package clients_test

import (
	"os"
	"testing"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(bed.RunTests(m))
}

// rig is a proxy with a relay on each side, and a user who may read the ConfigMaps of a new namespace.
type rig struct {
	// front sees what the clients ask, and link what the cluster is asked.
	front, link     *relay.HTTP
	proxy           *bed.Proxy
	direct          *bed.Client
	user            bed.User
	namespace, path string
	// bridges is how many watches may begin before their stream's history, and so on the client's credential.
	bridges int
}

// start returns a proxy that shares at once, so that one client stands for a crowd.
func start(t *testing.T, args ...string) rig {
	t.Helper()
	cluster := bed.Shared(t)
	r := rig{link: relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{}), direct: cluster.Client(bed.Admin), user: cluster.NewUser()}
	r.proxy = bed.StartProxy(t, r.link.Endpoint, append([]string{"--max-backoff=200ms", "--share-at-once"}, args...)...)
	r.front = relay.StartHTTP(t, r.proxy.Endpoint, relay.HTTPOptions{})
	r.namespace = r.direct.NewNamespace()
	r.path = bed.ConfigMaps(r.namespace)
	r.direct.Grant(r.user, r.namespace, bed.Read("configmaps"))
	return r
}

// expectShared waits until the clients have that many watches open, and the cluster that many streams of the proxy's own.
func (r rig) expectShared(t *testing.T, resource string, watches, streams int) {
	t.Helper()
	bed.WaitFor(t, "the clients' watches of "+resource, watches, func() int { return r.front.OpenWatches(resource) })
	dedicated := relay.Watches(resource).And(relay.Token(r.user.Token))
	bed.WaitFor(t, "open dedicated watches of "+resource, 0, func() int {
		return r.link.Count(dedicated.And(func(watch relay.Request) bool { return watch.Open }))
	})
	bed.WaitFor(t, "upstream watches of "+resource, streams, func() int { return r.link.OpenWatches(resource) })
	if own := r.link.Count(dedicated); own > r.bridges {
		t.Errorf("%d watches of %s went upstream with the client's credential, want at most %d", own, resource, r.bridges)
	}
}

// changeAcrossACut creates "b", breaks the upstream watches, changes "b" and deletes "a".
func (r rig) changeAcrossACut(path string, object func(name, value string, labels ...string) bed.Map) {
	r.direct.Create(path, object("b", "new"))
	r.link.CutWatches(relay.Any)
	r.direct.Patch(path+"/b", object("b", "changed", "changed=yes"))
	r.direct.Delete(path + "/a")
}

// changes is what a client sees of an object "a", and then of changeAcrossACut.
const changes = "ADDED a\nADDED b\nMODIFIED b\nDELETED a\n"

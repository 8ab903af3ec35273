package faults_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// newRigWithStandby gives the proxy two endpoints: the rig's own relay, and another that it returns.
// Nothing listens at the kubeconfig's server.
func newRigWithStandby(t *testing.T, args ...string) (*rig, *relay.HTTP) {
	t.Helper()
	t.Parallel()
	cluster := bed.Shared(t)
	r := &rig{t: t, direct: bed.NewClient(t, cluster.Endpoint, bed.Admin)}
	r.namespace, r.requests = r.direct.NewNamespace(), relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	standby := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	server := bed.Endpoint{URL: "https://" + bed.FreeAddress(t), CA: slices.Concat(r.requests.CA, standby.CA)}
	r.proxy = startProxy(t, server, append(args, "--endpoint="+r.requests.URL+","+standby.URL)...)
	r.client = r.proxy.Client(bed.Admin)
	return r, standby
}

func TestWatchesMoveFromASickEndpointAndWaitForOneThatLags(t *testing.T) {
	r, standby := newRigWithStandby(t, "--not-found-timeout=1ms") // which has no say in how long a server may lag
	old := r.direct.List(r.path(shared)).Metadata.ResourceVersion
	r.create("a")
	cursor, own := r.watchBoth()
	r.expectSame(cursor, own)

	versionChecks := bothKinds.And(isMetadata)
	standby.Use(before(versionChecks, func(request *http.Request) {
		request.URL.RawQuery += "&resourceVersionMatch=Exact&resourceVersion=" + old
	}))
	r.requests.Use(relay.Answer(relay.Path("/readyz"), http.StatusInternalServerError))
	for _, resource := range both {
		waitAtLeast(t, "lagging answers", 2, func() int { return standby.Count(versionChecks.And(relay.Resource(resource))) })
	}
	r.change("a")
	standby.Use()
	r.expectSame(cursor, own)
	expect(t, "resets", r.resets(), 0)
	expect(t, "lists", standby.Count(loads(shared)), 0)
	expect(t, "watches left behind", r.requests.OpenWatches(shared)+r.requests.OpenWatches(dedicated), 0)

	r.client.Create(r.path(shared), object("b", ""))
	expect(t, "writes", standby.Count(func(request relay.Request) bool {
		return request.Method == http.MethodPost && request.Resource == shared
	}), 1)
	expect(t, "in use", r.proxy.Metrics().Sum("watchproxy_endpoint_in_use", "url="+standby.URL), 1)

	doctor := bed.Run(t, r.proxy.Command("doctor", "--resource=configmaps", "--endpoint="+r.requests.URL+","+standby.URL))
	bed.Contains(t, strings.Join(strings.Fields(doctor.Stdout), " "),
		r.requests.URL+": the server is not ready", standby.URL+" is ready")
}

func TestAForwardedWatchOfASickEndpointEndsCleanly(t *testing.T) {
	r, standby := newRigWithStandby(t, "--mode=forward")
	path := from(r.path(shared), r.direct.List(r.path(shared)).Metadata.ResourceVersion)
	watch := r.client.Watch(path)
	r.requests.Use(relay.Answer(relay.Path("/readyz"), http.StatusInternalServerError))
	expect(t, "events", expectCleanEnd(t, watch), "")
	r.client.Watch(path)
	expect(t, "watches of the standby", standby.OpenWatches(shared), 1)
}

package differential_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var serviceAccounts = kind{apiVersion: "v1", name: "ServiceAccount", resource: "serviceaccounts"}

// liveScopes names the namespaces of the streams that are live, "" being all.
func (r rig) liveScopes() string {
	var scopes []string
	for _, s := range r.report().Streams {
		if s.State == "live" {
			scopes = append(scopes, s.Namespace)
		}
	}
	slices.Sort(scopes)
	return fmt.Sprintf("%q", scopes)
}

// watchEach opens a watch in each namespace. The function that it returns writes to each, and compares.
func (r rig) watchEach(t *testing.T, namespaces []string) (compare func()) {
	t.Helper()
	var pairs []pair
	for i, namespace := range namespaces {
		path := serviceAccounts.path(namespace)
		p := watchBoth(t, r.proxied, r.direct, http2, protobuf, path, "", r.fill(t, serviceAccounts, path, "first"))
		expectOrigin(t, p.got.what, p.got.Response, shared)
		pairs = append(pairs, p)
		// The earlier watchers have events under way when the streams merge.
		for _, earlier := range namespaces[:i+1] {
			r.direct.Patch(serviceAccounts.path(earlier)+"/first", serviceAccounts.object("first", "db"))
		}
	}
	return func() {
		for i, p := range pairs {
			p.expectSame(t, r.fill(t, serviceAccounts, serviceAccounts.path(namespaces[i]), "last"))
		}
	}
}

func TestManyNamespacesMergeIntoOneStreamUnderOpenWatchers(t *testing.T) {
	t.Parallel()
	r := start(t, "--merge-namespaces=3")
	compare := r.watchEach(t, []string{r.direct.NewNamespace(), r.direct.NewNamespace(), r.direct.NewNamespace(), r.direct.NewNamespace()})
	bed.WaitFor(t, "streams", `[""]`, r.liveScopes)
	bed.WaitFor(t, "upstream watches", 1, func() int { return r.link.OpenWatches("serviceaccounts") })
	bed.WaitFor(t, "shared watches", 4, r.sharedWatches)
	compare()
}

func TestNamespacesKeepTheirOwnStreamsWhenTheProxyMayNotReadClusterWide(t *testing.T) {
	t.Parallel()
	own := bed.Shared(t).NewUser()
	r := startAs(t, own, "--merge-namespaces=2")
	namespaces := []string{r.direct.NewNamespace(), r.direct.NewNamespace(), r.direct.NewNamespace()}
	slices.Sort(namespaces)
	for _, namespace := range namespaces {
		r.direct.Grant(own, namespace, bed.Read("serviceaccounts"))
	}
	compare := r.watchEach(t, namespaces)
	bed.WaitFor(t, "streams", fmt.Sprintf("%q", namespaces), r.liveScopes)
	expectEqual(t, "cluster-wide attempts", r.link.Count(relay.Path(serviceAccounts.path(""))), 1)
	expectEqual(t, "the refusal is logged as a fault", strings.Contains(r.proxy.Log(), "forbidden"), false)
	compare()
}

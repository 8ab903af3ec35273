package differential_test

import (
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// scope is a path, and the proxy that is asked for it.
type scope struct {
	proxied side
	path    string
	mode    mode
}

// expectOrigin lets an owned stream answer or not, which depends on the reads before.
func (s scope) expectOrigin(t *testing.T, what string, r *bed.Response, allowed ...string) {
	t.Helper()
	if s.mode == alone && !slices.Contains(allowed, origin(r)) {
		// A custom resource's streaming list doesn't say what kind its lists have.
		allowed = []string{shared, "forward/not-current", "dedicated/before-history", "forward/before-history", "forward/unknown-format"}
	}
	expectOrigin(t, what, r, allowed...)
}

// matrix crosses verb, format, scope, selector and version for one kind.
type matrix struct {
	direct    side
	scopes    []scope
	selectors []string
	// ownField is a selector that only the cluster can evaluate, or refuse.
	ownField string
	// early is the version of a write that others followed, and now that of the last.
	early, now string
}

// This test and the next watch all Pods and Nodes, which parallel tests write too. So they run alone.
func TestListsAndWatchesOfABuiltInKindEqualTheServers(t *testing.T) {
	runMatrix(t, kind{apiVersion: "v1", name: "Pod", resource: "pods", body: podBody}, "status.podIPs=")
}

func TestListsAndWatchesOfAClusterScopedKindEqualTheServers(t *testing.T) {
	runMatrix(t, kind{apiVersion: "v1", name: "Node", resource: "nodes", clusterScoped: true}, "spec.podCIDR=")
}

func TestListsAndWatchesOfACustomResourceEqualTheServers(t *testing.T) {
	t.Parallel()
	crd := bed.Shared(t).Client(bed.Admin).CreateCRD(bed.CRD{})
	// Some members sort before "apiVersion", and some look like the object's own.
	body := bed.Map{"a": 1.5, "parts": []bed.Map{{"kind": "Inner"}}, "spec": bed.Map{"big": int64(1) << 62, "metadata": bed.Map{"name": "inner"}}}
	runMatrix(t, kind{apiVersion: crd.APIVersion(), name: crd.Kind, resource: crd.Plural, body: body}, "spec.big=1")
}

func runMatrix(t *testing.T, k kind, ownField string) {
	cluster := bed.Shared(t)
	proxyFor := func(m mode) side { return newSide(t, bed.StartProxy(t, cluster.Endpoint, patient, m.flag()).Endpoint) }
	direct, wide := newSide(t, cluster.Endpoint), proxyFor(crowd)
	// In storage order the longer name comes first, since "-" is below "/".
	home := direct.NewNamespace()
	other := direct.CreateNamespace(home + "-b")
	m := matrix{direct: direct, scopes: []scope{{wide, k.path(""), crowd}, {proxyFor(alone), k.path(""), alone}}, ownField: "fieldSelector=" + ownField}
	m.selectors = []string{"", "labelSelector=" + url.QueryEscape("tier in (web,edge),!absent"), "fieldSelector=metadata.name=kept", m.ownField}
	if !k.clusterScoped {
		// A namespace is served from the cluster-wide stream by one proxy, and from its own by the other.
		m.scopes = append(m.scopes, scope{wide, k.path(home), crowd}, scope{proxyFor(crowd), k.path(home), crowd})
		m.selectors = append(m.selectors, "fieldSelector=metadata.namespace="+home+",metadata.name!=entering&labelSelector=tier!=db")
	}

	// The streams start empty, so that they have to learn the objects' form from events.
	var followers []*stream
	for _, s := range m.scopes {
		for _, f := range formats {
			followers = append(followers, s.proxied.watch(t, http2, f, query(s.path, "resourceVersion=0")))
			if f != table {
				expectClusterAtItsVersion(t, direct, f, s.path, s.proxied.list(t, f, query(s.path, "resourceVersion=0")))
			}
		}
	}
	direct.Create(k.path(home), k.object("leaving", "web"))
	direct.Create(k.path(other), k.object("other", "edge"))
	m.early = direct.Create(k.path(home), k.object("doomed", "web")).ResourceVersion
	direct.Create(k.path(home), k.object("kept", "web"))
	direct.Create(k.path(home), k.object("entering", "db"))
	m.now = direct.Patch(k.path(home)+"/doomed", k.object("doomed", "edge")).ResourceVersion
	for _, follower := range followers {
		follower.until(t, m.now)
	}

	// Each format has a goroutine. All open their watches, the writes are made, and all compare.
	var opening, running sync.WaitGroup
	var last string
	written := make(chan struct{})
	defer running.Wait()
	defer close(written)
	for _, f := range formats {
		opening.Add(1)
		opened := sync.OnceFunc(opening.Done)
		running.Go(func() {
			defer opened()
			t.Run(f.name, func(t *testing.T) {
				m.compareLists(t, f)
				pairs := m.openWatches(t, f)
				opened()
				<-written
				for _, p := range pairs {
					p.expectSame(t, last)
				}
			})
		})
	}
	opening.Wait()
	direct.Patch(k.path(home)+"/leaving", k.object("leaving", "db"))
	direct.Patch(k.path(home)+"/entering", k.object("entering", "web"))
	direct.Patch(k.path(other)+"/other", k.object("other", "web"))
	direct.Delete(k.path(home) + "/doomed")
	direct.Create(k.path(home), k.object("doomed", "web"))
	last = direct.Patch(k.path(home)+"/kept", k.object("kept", "edge")).ResourceVersion
}

func (m *matrix) compareLists(t *testing.T, f format) {
	versions := []struct {
		parameters string
		origins    []string
	}{
		// A small list is forwarded if a write elsewhere has moved the cluster's version.
		{"", []string{shared, "forward/not-current"}},
		{"resourceVersion=0", []string{shared}},
		{"resourceVersion=0&limit=1", []string{shared}},
		{"resourceVersion=" + m.now, []string{shared}},
		{notOlderThan + m.now + "&limit=2", []string{shared}},
		{exactly + m.early, []string{"forward/exact-version"}},
		{"limit=1&resourceVersion=" + m.early, []string{"forward/exact-version"}},
	}
	for _, s := range m.scopes {
		for _, selector := range m.selectors {
			for _, version := range versions {
				path, origins := query(s.path, selector, version.parameters), version.origins
				switch {
				case f == table && origins[0] == shared:
					origins = []string{"forward/table-list"}
				case selector == m.ownField && origins[0] == shared:
					origins = []string{"forward/field-selector"}
				case strings.Contains(selector, "metadata.namespace") && strings.Contains(path, "limit=2"):
					origins = []string{"forward/foreign-page"}
				}
				got := s.proxied.list(t, f, path)
				s.expectOrigin(t, path, got, origins...)
				expectSameList(t, path, got, m.direct.list(t, f, path))
			}
		}
		if f != table {
			expectClusterAtItsVersion(t, m.direct, f, s.path, s.proxied.list(t, f, query(s.path, "resourceVersion=0")))
		}
	}
}

func (m *matrix) openWatches(t *testing.T, f format) (pairs []pair) {
	// Each connection costs a handshake, so the transports take turns. Their number shares no factor with the others.
	turns := []transport{http2, webSocket, http2, http1, http2, http2, http2}
	for _, s := range m.scopes {
		for _, selector := range m.selectors {
			for _, version := range []string{"", "resourceVersion=0", "allowWatchBookmarks=true&resourceVersion=" + m.early, streaming, changesOnly} {
				p := watchBoth(t, s.proxied, m.direct, turns[len(pairs)%len(turns)], f, query(s.path, selector), version, m.now)
				switch {
				case selector != m.ownField:
					s.expectOrigin(t, p.got.what, p.got.Response, shared)
				case p.want.Code >= 400:
					s.expectOrigin(t, p.got.what, p.got.Response, "forward/field-selector")
					// An old server was asked in other words, and may object to those of the consumer first.
					p.want = m.direct.watch(t, turns[len(pairs)%len(turns)], f, query(s.path, selector, version))
				default:
					s.expectOrigin(t, p.got.what, p.got.Response, "dedicated/field-selector")
				}
				pairs = append(pairs, p)
			}
		}
	}
	return pairs
}

package differential_test

import (
	"net/http"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/gateway"
)

const hiddenName = "payroll"

// estate is a custom resource in one cluster, with a namespace of objects for each of two tenants.
type estate struct {
	admin      side
	crd        bed.CRD
	kind       kind
	tenants    [2]bed.User
	namespaces [2]string
	rights     bed.Rule
	// now is the version of the last write, and closing that of the first write that ends a comparison.
	now, closing string
}

func newEstate(t *testing.T, cluster *bed.Cluster) *estate {
	e := estate{
		tenants: [2]bed.User{cluster.NewUser(), cluster.NewUser()}, namespaces: [2]string{bed.UniqueName("a"), bed.UniqueName("b")},
	}
	return e.copyTo(t, cluster)
}

// copyTo makes the resource, the namespaces and the objects in a cluster, under the same names.
func (e estate) copyTo(t *testing.T, cluster *bed.Cluster) *estate {
	e.admin = newSide(t, cluster.Endpoint)
	e.crd = e.admin.CreateCRD(e.crd)
	e.kind = kind{apiVersion: e.crd.APIVersion(), name: e.crd.Kind, resource: e.crd.Plural}
	e.rights = bed.Read(e.crd.Plural + "." + e.crd.Group)
	for i, namespace := range e.namespaces {
		e.admin.CreateNamespace(namespace)
		e.write(i, "kept", "web")
		e.write(i, "doomed", "db")
	}
	e.now = e.write(0, hiddenName, "web")
	e.admin.awaitVersion(t, plainJSON, e.kind.path(""), e.now)
	return &e
}

func (e *estate) write(tenant int, name, tier string) (version string) {
	object := e.kind.object(name, tier)
	object["metadata"].(bed.Map)["labels"].(bed.Map)[gateway.TenantLabel] = e.tenants[tenant].Name
	return e.admin.Apply(e.kind.path(e.namespaces[tenant])+"/"+name, object).ResourceVersion
}

func (e *estate) grantOwnNamespaces() {
	for i, tenant := range e.tenants {
		e.admin.Grant(tenant, e.namespaces[i], e.rights)
	}
}

// change makes every kind of event, and ends with one that each watch gets.
func (e *estate) change() {
	for i, namespace := range e.namespaces {
		e.write(i, hiddenName, "web")
		e.write(i, "doomed", "web")
		e.admin.Delete(e.kind.path(namespace) + "/doomed")
	}
	e.closing = e.write(0, "kept", "web")
	e.write(1, "kept", "web")
}

// caller is one user's two ways to an estate.
type caller struct {
	name            string
	estate          *estate
	proxied, direct side
}

func (e *estate) caller(t *testing.T, name string, user bed.User, proxy, upstream bed.Endpoint) caller {
	return caller{name, e, side{bed.NewClient(t, proxy, user), proxy}, side{bed.NewClient(t, upstream, user), upstream}}
}

// everybody begins with the administrator, whose reads would fill a shared stream with all there is.
func (e *estate) everybody(t *testing.T, proxy, upstream bed.Endpoint) []caller {
	impersonator := e.caller(t, "an impersonator", bed.Admin, proxy, upstream)
	impersonator.proxied.Client, impersonator.direct.Client = impersonator.proxied.As(e.tenants[0].Name), impersonator.direct.As(e.tenants[0].Name)
	return []caller{
		e.caller(t, "the administrator", bed.Admin, proxy, upstream),
		e.caller(t, "the first tenant", e.tenants[0], proxy, upstream),
		e.caller(t, "the second tenant", e.tenants[1], proxy, upstream),
		e.caller(t, "a user with no rights", bed.Shared(t).NewUser(), proxy, upstream),
		e.caller(t, "a bad token", bed.Stranger, proxy, upstream),
		impersonator,
	}
}

// expectSameReads compares each caller's lists, GETs and watches.
func expectSameReads(t *testing.T, callers []caller) {
	watches := make([][]pair, len(callers))
	for i, c := range callers {
		watches[i] = c.compareListsAndOpenWatches(t)
		c.compareGets(t)
	}
	for _, c := range callers {
		if c.estate.closing == "" {
			c.estate.change()
		}
	}
	for i, c := range callers {
		for _, p := range watches[i] {
			p.expectSame(t, c.estate.closing)
		}
	}
}

func (c caller) compareListsAndOpenWatches(t *testing.T) (watches []pair) {
	e := c.estate
	// The formats take turns. Their number shares no factor with the others.
	turns := []format{plainJSON, protobufMetadata, plainJSON, table, jsonMetadata}
	// The widest comes first, so that a decision about it is there to be misused.
	for _, namespace := range []string{"", e.namespaces[0], e.namespaces[1]} {
		for _, selector := range []string{"", "labelSelector=tier=web", "fieldSelector=metadata.name=kept"} {
			path := query(e.kind.path(namespace), selector)
			for _, version := range []string{"resourceVersion=" + e.now, "", streaming} {
				p := watchBoth(t, c.proxied, c.direct, http2, turns[len(watches)%len(turns)], path, version, e.now)
				p.got.what = c.name + ": " + p.got.what
				watches = append(watches, p)
			}
			for i, version := range []string{"", "resourceVersion=0", "limit=1"} {
				f, path := turns[(len(watches)+i)%len(turns)], query(path, version)
				expectSameList(t, c.name+": "+f.name+" "+path, c.proxied.list(t, f, path), c.direct.list(t, f, path))
			}
		}
	}
	return watches
}

func (c caller) compareGets(t *testing.T) {
	for _, namespace := range c.estate.namespaces {
		for _, name := range []string{"kept", "doomed", hiddenName} {
			for _, version := range []string{"resourceVersion=0", ""} {
				path := query(c.estate.kind.path(namespace)+"/"+name, version)
				expectSameAnswer(t, c.name+": "+path, c.proxied.get(t, plainJSON, path), c.direct.get(t, plainJSON, path))
			}
		}
	}
}

func TestBehindAGatewayThatNarrowsListsEachUserGetsItsAnswers(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	e := newEstate(t, cluster)
	e.grantOwnNamespaces()
	front := gateway.Start(t, cluster.Endpoint, gateway.Narrow(e.tenants[:]...))
	expectSameReads(t, e.everybody(t, bed.StartProxy(t, front.Endpoint).Endpoint, front.Endpoint))
}

func TestBehindAGatewayThatHidesObjectsEachUserGetsItsAnswers(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	e := newEstate(t, cluster)
	e.admin.Grant(e.tenants[0], "", e.rights)
	e.grantOwnNamespaces()
	front := gateway.Start(t, cluster.Endpoint, gateway.Hide(hiddenName, e.tenants[:]...))
	expectSameReads(t, e.everybody(t, bed.StartProxy(t, front.Endpoint).Endpoint, front.Endpoint))
}

func TestBehindAGatewayThatDropsImpersonationEachUserGetsItsAnswers(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	e := newEstate(t, cluster)
	e.grantOwnNamespaces()
	front := gateway.Start(t, cluster.Endpoint, gateway.DropImpersonation)
	expectSameReads(t, e.everybody(t, bed.StartProxy(t, front.Endpoint).Endpoint, front.Endpoint))
}

func TestBehindAGatewayThatTrustsItsAddressOnlyTheProxysOwnUsersGetItsAnswers(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	e := newEstate(t, cluster)
	e.grantOwnNamespaces()
	front := gateway.Start(t, cluster.Endpoint, gateway.TrustAddress("127.0.0.1", bed.Admin))
	proxy := bed.StartProxy(t, front.Endpoint)

	tenant := e.caller(t, "a token issued for a tenant", proxy.Issue("--as="+e.tenants[0].Name), proxy.Endpoint, front.Endpoint)
	tenant.direct.Client = tenant.direct.As(e.tenants[0].Name)
	for _, c := range e.everybody(t, proxy.Endpoint, front.Endpoint) {
		for _, rest := range []string{"", "?resourceVersion=0", "?watch=true&timeoutSeconds=1", "/kept"} {
			path := e.kind.path(e.namespaces[0]) + rest
			expectEqual(t, c.name+": "+path, c.proxied.get(t, plainJSON, path).Code, http.StatusUnauthorized)
		}
	}
	expectSameReads(t, []caller{
		e.caller(t, "the proxy's own token", bed.Reader, proxy.Endpoint, front.Endpoint),
		e.caller(t, "a token issued as the proxy", proxy.Issue("--as-proxy"), proxy.Endpoint, front.Endpoint),
		tenant,
	})
}

func TestBehindAGatewayThatRoutesByTokenEachUserGetsItsAnswers(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	other, _ := bed.SharedWithAuthorizer(t)
	east := newEstate(t, cluster)
	west := east.copyTo(t, other)
	east.grantOwnNamespaces()
	west.admin.Grant(west.tenants[1], "", west.rights)
	front := gateway.Start(t, cluster.Endpoint, gateway.Route(t, other.Endpoint, west.tenants[1]))

	callers := east.everybody(t, bed.StartProxy(t, front.Endpoint).Endpoint, front.Endpoint)
	callers[2].estate = west
	expectSameReads(t, callers)
}

func TestWithAWebhookAheadOfRBACEachUserGetsTheServersAnswers(t *testing.T) {
	t.Parallel()
	cluster, webhook := bed.SharedWithAuthorizer(t)
	e := newEstate(t, cluster)
	e.admin.Grant(e.tenants[0], "", e.rights)
	webhook.Deny(e.tenants[0], e.namespaces[1])
	webhook.Allow(e.tenants[1], e.namespaces[1])
	proxy := bed.StartProxy(t, cluster.Endpoint)
	expectSameReads(t, e.everybody(t, proxy.Endpoint, cluster.Endpoint))

	path := query(e.kind.path(e.namespaces[1]), "resourceVersion=0")
	expectOrigin(t, "what the webhook allows", proxy.Client(e.tenants[1]).Get(path), shared)
}

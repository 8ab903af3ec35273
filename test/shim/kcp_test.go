package shim_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
	"github.com/watchproxy/watchproxy/test/shim/imitate"
)

const (
	teamA             = "root:org:a"
	teamB             = "root:org:b"
	clusterAnnotation = "kcp.io/cluster"
)

// workspaces is an imitated kcp in which each of two workspaces has an object named "same".
type workspaces struct {
	*imitate.KCP
	cluster *bed.Cluster
	direct  *bed.Client
	crd     bed.CRD
}

func startWorkspaces(t *testing.T) workspaces {
	t.Helper()
	cluster := bed.Shared(t)
	w := workspaces{KCP: imitate.StartKCP(t, cluster, teamA, teamB), cluster: cluster, direct: cluster.Client(bed.Admin)}
	w.crd = w.direct.CreateCRD(bed.CRD{})
	for _, workspace := range []string{teamA, teamB} {
		w.direct.Create(w.backing(workspace), w.crd.Object("same", workspace).With(bed.Map{
			"metadata": bed.Map{"name": "same", "annotations": bed.Map{clusterAnnotation: workspace}},
		}))
	}
	return w
}

func (w workspaces) backing(workspace string) string { return w.crd.Path(w.Backing[workspace]) }
func (w workspaces) path(workspace string) string {
	return "/clusters/" + workspace + w.crd.Path(w.Namespace)
}

func expectEvent(t *testing.T, watch *bed.Watch, eventType, workspace string) {
	t.Helper()
	if got := watch.Expect(eventType, "same").Object.Annotations[clusterAnnotation]; got != workspace {
		t.Fatalf("got %s in %q, want it in %q", eventType, got, workspace)
	}
}

func TestKCP(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, workspaces){
		"each workspace has its own stream and access check": testWorkspacesInTheRequest,
		"a workspace may be in the server's URL":             testWorkspaceInTheServerURL,
		"a wildcard watch tells equal names apart":           testWildcard,
		"a virtual workspace gets what it lacks":             testVirtualWorkspace,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, startWorkspaces(t))
		})
	}
}

func testWorkspacesInTheRequest(t *testing.T, w workspaces) {
	proxy := bed.StartProxy(t, w.Endpoint)
	admin := proxy.Client(bed.Admin)
	inA, inB := admin.Watch(w.path(teamA)), admin.Watch(w.path(teamB))
	expect(t, "a workspace's watch", inA.Response, http.StatusOK, "cache")
	expectEvent(t, inA, bed.Added, teamA)
	expectEvent(t, inB, bed.Added, teamB)

	user := w.cluster.NewUser()
	w.direct.Grant(user, w.Backing[teamA], bed.Read(w.crd.Plural+"."+w.crd.Group))
	member := proxy.Client(user)
	shared := member.Watch(w.path(teamA))
	expectEvent(t, shared, bed.Added, teamA)
	expect(t, "another workspace", member.Do("GET", w.path(teamB)+"?resourceVersion=0", nil), http.StatusForbidden, "")
	bed.WaitFor(t, "upstream watches", 2, func() int { return w.OpenWatches(w.crd.Plural) })

	w.direct.Delete(w.backing(teamB) + "/same")
	w.direct.Patch(w.backing(teamA)+"/same", bed.Map{"spec": bed.Map{"value": "2"}})
	expectEvent(t, inB, bed.Deleted, teamB)
	expectEvent(t, inA, bed.Modified, teamA)
	expectEvent(t, shared, bed.Modified, teamA)

	for _, path := range []string{"/version", "/apis", "/openapi/v2", w.crd.Path("")} {
		expect(t, "a made-up workspace", admin.Do("GET", "/clusters/made-up"+path, nil), http.StatusForbidden, "forward")
	}
	var status struct {
		Clusters []struct{ Streams, Shims []struct{ Prefix string } }
	}
	proxy.Status(&status)
	if state := fmt.Sprint(status); strings.Contains(state, "made-up") || !strings.Contains(state, teamA) || !strings.Contains(state, teamB) {
		t.Errorf("the proxy keeps state for %s", state)
	}
}

func testWorkspaceInTheServerURL(t *testing.T, w workspaces) {
	server := bed.Endpoint{URL: w.URL + imitate.VirtualWorkspace + "/clusters/" + teamB, CA: w.CA}
	proxy := bed.StartProxy(t, server)
	admin := bed.NewClient(t, proxy.Cluster("test"), bed.Admin)
	expect(t, "/version", admin.Do("GET", "/version", nil), http.StatusOK, "shim")
	watch := admin.Watch(w.crd.Path(w.Namespace))
	expect(t, "the watch", watch.Response, http.StatusOK, "cache")
	expectEvent(t, watch, bed.Added, teamB)
	w.direct.Delete(w.backing(teamB) + "/same")
	expectEvent(t, watch, bed.Deleted, teamB)
}

func testWildcard(t *testing.T, w workspaces) {
	admin := bed.StartProxy(t, w.Endpoint).Client(bed.Admin)
	path := "/clusters/*" + w.crd.Path("")
	// client-go escapes the star.
	watches := []*bed.Watch{admin.Watch(path), admin.Watch(strings.Replace(path, "*", "%2A", 1))}
	for _, watch := range watches {
		expect(t, "a wildcard watch", watch.Response, http.StatusOK, "cache")
		expectEvent(t, watch, bed.Added, teamA)
		expectEvent(t, watch, bed.Added, teamB)
	}
	w.direct.Delete(w.backing(teamA) + "/same")
	w.direct.Patch(w.backing(teamB)+"/same", bed.Map{"spec": bed.Map{"value": "2"}})
	for _, watch := range watches {
		expectEvent(t, watch, bed.Deleted, teamA)
		expectEvent(t, watch, bed.Modified, teamB)
	}
	if left := admin.List(path + "?resourceVersion=0").Items; len(left) != 1 || left[0].Annotations[clusterAnnotation] != teamB {
		t.Errorf("the wildcard lists %v", left)
	}
}

func testVirtualWorkspace(t *testing.T, w workspaces) {
	proxy := bed.StartProxy(t, w.Endpoint)
	admin, prefix := proxy.Client(bed.Admin), imitate.VirtualWorkspace+"/clusters/*"
	expect(t, "its /version", admin.Do("GET", prefix+"/version", nil), http.StatusOK, "shim")
	expect(t, "its OpenAPI", admin.Do("GET", prefix+"/openapi/v2", nil), http.StatusOK, "shim")
	expect(t, "a workspace's /version", admin.Do("GET", "/clusters/"+teamA+"/version", nil), http.StatusOK, "forward")
	expect(t, "a bad token", proxy.Client(bed.Stranger).Do("GET", prefix+"/version", nil), http.StatusUnauthorized, "")
	expect(t, "an access review", admin.Do("POST", prefix+"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "{}"), http.StatusNotFound, "forward")

	path := prefix + w.crd.Path("")
	watch := admin.Watch(path + "?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
	expect(t, "a streaming list", watch.Response, http.StatusOK, "cache")
	initial := slices.DeleteFunc(watch.Until(bed.Event.EndsInitialEvents), func(e bed.Event) bool { return e.Type != bed.Added })
	if len(initial) != 2 {
		t.Errorf("the streaming list has %v", initial)
	}
	outsider := w.cluster.NewUser()
	expect(t, "a user without rights", proxy.Client(outsider).Do("GET", path+"?resourceVersion=0", nil), http.StatusForbidden, "")
	if w.Count(relay.Lists(w.crd.Plural).And(relay.Token(outsider.Token))) == 0 {
		t.Error("the cluster was not asked")
	}
}

//go:build kcp

package kcp_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const clusterAnnotation = "kcp.io/cluster"

// rig is kcp with a proxy at its root, and two workspaces that each hold a gadget named "same".
type rig struct {
	*server
	proxy   *bed.Proxy
	a, b    workspace
	virtual string
}

func TestKCP(t *testing.T) {
	r := rig{server: startServer(t)}
	r.a, r.b = r.createWorkspace(t, "a"), r.createWorkspace(t, "b")
	r.virtual = r.exportGadgets(t, r.a, r.b)
	for _, w := range []workspace{r.a, r.b} {
		w.admin.Create(gadget.Path("default"), gadget.Object("same", w.id))
	}
	r.proxy = bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "kcp", Endpoint: r.Endpoint, User: bed.Admin}),
	})

	t.Run("lists and verdicts are kcp's own", r.compareLists)
	t.Run("a wildcard watch tells equal names apart", r.watchWildcard)
	t.Run("kubectl applies in a virtual workspace", r.applyVirtually)
	t.Run("doctor finds no fault at the root or in a workspace", r.doctor)
	t.Run("a workspace that is made again is followed", r.recreateWorkspace)
	t.Run("a watch rides out a restart", r.restart)
}

// contents is what a list holds. kcp's watch cache gives no fixed order, and adds annotations under a wildcard.
func contents(t *testing.T, response *bed.Response) (objects []string) {
	t.Helper()
	var list bed.List
	response.Decode(t, &list)
	for _, item := range list.Items {
		objects = append(objects, item.Annotations[clusterAnnotation]+" "+item.String())
	}
	slices.Sort(objects)
	return objects
}

func (r *rig) compareLists(t *testing.T) {
	inA := r.a.admin.For(t)
	inA.Grant(member, "", bed.Rule{Verbs: []string{"access"}, NonResourceURLs: []string{"/"}})
	inA.Grant(member, "default", bed.Read("gadgets.example.com"))

	sharing := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, bed.KubeContext{Name: "kcp", Endpoint: r.Endpoint, User: bed.Admin}), Args: []string{"--share-at-once"},
	})
	all, some := gadget.Path(""), gadget.Path("default")
	for _, c := range []struct {
		user         bed.User
		path, source string
	}{
		{bed.Admin, r.a.path + all, "cache"},
		{bed.Admin, r.b.path + some, "cache"},
		{bed.Admin, r.a.path + bed.ConfigMaps(""), "cache"},
		{bed.Admin, r.virtual + "/clusters/*" + all, "cache"},
		{bed.Admin, r.virtual + "/clusters/" + r.b.id + all, "cache"},
		{bed.Admin, r.virtual + "/clusters/*" + some, "forward"},
		{bed.Admin, r.virtual + "/clusters/*" + all + "?fieldSelector=metadata.namespace%3Ddefault", "forward"},
		{bed.Admin, "/clusters/*" + bed.ConfigMaps(""), "cache"},
		{bed.Admin, "/clusters/*" + bed.ConfigMaps("default"), "forward"},
		{member, r.a.path + some, "cache"},
		{member, r.a.path + all, "forward"},
		{member, r.b.path + some, "forward"},
		{member, r.virtual + "/clusters/*" + all, "forward"},
		{member, "/clusters/*" + bed.ConfigMaps(""), "forward"},
	} {
		path := bed.Query(c.path, "resourceVersion=0")
		want := bed.NewClient(t, r.Endpoint, c.user).Do("GET", path, nil)
		for _, proxy := range []*bed.Proxy{r.proxy, sharing} {
			got := bed.NewClient(t, proxy.Endpoint, c.user).Do("GET", path, nil)
			// What can't be shared may still come from a stream that the consumer's own list has filled.
			isOwned := proxy == r.proxy && got.Source() == "cache"
			if got.Code != want.Code || got.Source() != c.source && !isOwned || !slices.Equal(contents(t, got), contents(t, want)) {
				t.Errorf("%s gets %s as %d from %q:\n%s\nwant %d from %q:\n%s", c.user.Name, path, got.Code, got.Source(), got.Body, want.Code, c.source, want.Body)
			}
		}
	}
}

func (r *rig) watchWildcard(t *testing.T) {
	watch := bed.NewClient(t, r.proxy.Endpoint, bed.Admin).Watch(
		r.virtual + "/clusters/*" + gadget.Path("") + "?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
	if initial := watch.Until(bed.Event.EndsInitialEvents); len(initial) != 3 || watch.Source() != "cache" {
		t.Fatalf("the streaming list from %q has %v", watch.Source(), initial)
	}
	for _, w := range []workspace{r.b, r.a} {
		w.admin.For(t).Patch(gadget.Path("default")+"/same", gadget.Object("same", "changed"))
		if got := watch.Expect(bed.Modified, "same").Object.Annotations[clusterAnnotation]; got != w.id {
			t.Errorf("the change is in %q, want %q", got, w.id)
		}
	}
}

func (r *rig) applyVirtually(t *testing.T) {
	prefix := r.virtual + "/clusters/" + r.a.id
	manifest := bed.WriteFile(t, "gadget.yaml", []byte("apiVersion: example.com/v1\nkind: Gadget\nmetadata: {name: applied}\nspec: {value: x}\n"))
	if code := r.admin.For(t).Do("GET", prefix+"/openapi/v2", nil).Code; code != http.StatusNotFound {
		t.Fatalf("kcp answers /openapi/v2 with %d, so this proves nothing of the shim", code)
	}
	bed.NewKubectl(t, at(r.proxy.Endpoint, prefix), bed.Admin).Output("apply", "--namespace=default", "--filename="+manifest)
	r.a.admin.For(t).Object(gadget.Path("default") + "/applied")
}

func (r *rig) doctor(t *testing.T) {
	kubeconfig := bed.Kubeconfig(t,
		bed.KubeContext{Name: "root", Endpoint: r.Endpoint, User: owner},
		bed.KubeContext{Name: "workspace", Endpoint: at(r.Endpoint, r.a.path), User: owner})
	printed := bed.Output(t, bed.Watchproxy(t, "doctor", "--kubeconfig="+kubeconfig, "--all-contexts", "--for=argocd"))
	bed.Contains(t, printed, "This is kcp, with no workspace in the URL", "Listed and watched")
}

func (r *rig) recreateWorkspace(t *testing.T) {
	first, path := r.createWorkspace(t, "again"), bed.ConfigMaps("")
	first.admin.Create(bed.ConfigMaps("default"), bed.ConfigMap("old", "1"))
	proxied := bed.NewClient(t, at(r.proxy.Endpoint, first.path), bed.Admin)
	consumer := proxied.Consume(path)

	admin := r.admin.For(t)
	admin.Delete(workspaces + "/again")
	bed.WaitFor(t, "the deleted workspace", http.StatusNotFound, func() int { return admin.Do("GET", workspaces+"/again", nil).Code })
	second := r.createWorkspace(t, "again")
	second.admin.Create(bed.ConfigMaps("default"), bed.ConfigMap("new", "1"))

	if names := proxied.List(path).Names(); !slices.Contains(names, "new") {
		t.Errorf("a most-recent list has %v", names)
	}
	consumer.WaitConverged(second.admin)
}

func (r *rig) restart(t *testing.T) {
	path := bed.ConfigMaps("default")
	consumer := bed.NewClient(t, at(r.proxy.Endpoint, r.b.path), bed.Admin).Consume(path)
	r.b.admin.For(t).Create(path, bed.ConfigMap("before", "1"))
	consumer.WaitConverged(r.b.admin.For(t))
	r.process.Kill()
	r.start(t)
	direct := bed.NewClient(t, at(r.Endpoint, r.b.path), bed.Admin)
	direct.Create(path, bed.ConfigMap("after", "1"))
	consumer.WaitConverged(direct)
	if stats := consumer.Stats(); stats.Changes != 2 {
		t.Errorf("the consumer got %d changes, want only the two that were made", stats.Changes)
	}
}

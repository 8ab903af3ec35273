package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	clusterKey = "watchproxy.io/cluster"
	// patient keeps a busy machine from having a cluster left out.
	patient = "timeout=80s"
)

// site is one cluster of a fleet, and the way to it.
type site struct {
	direct   *bed.Client
	requests *relay.HTTP
	sockets  *relay.TCP
}

func newSite(t *testing.T, cluster *bed.Cluster) site {
	requests := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	return site{cluster.Client(bed.Admin), requests, relay.StartTCP(t, requests.Endpoint)}
}

// fleet is two real clusters with a namespace of the same name, whose ConfigMaps one user may read.
// Both have "first", and west also has "own". The proxy serves east a second time, as "unchosen".
type fleet struct {
	fixture
	east, west site
	proxy      *bed.Proxy
	name       string
	user       bed.User
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{fixture: newFixture(t), name: bed.UniqueName("alice")}
	f.east, f.west = newSite(t, f.Cluster), newSite(t, bed.StartCluster(t))
	f.west.direct.CreateNamespace(f.namespace)
	f.west.direct.Create(f.path, bed.ConfigMap("first", "2"))
	f.west.direct.Create(f.path, bed.ConfigMap("own", "3"))
	for _, s := range []site{f.east, f.west} {
		s.direct.Grant(bed.User{Name: f.name}, f.namespace, bed.Read("configmaps"))
	}
	config := bed.WriteFile(t, "config.yaml", fmt.Appendf(nil, `views: {narrow: {namespaces: [%s],
		field-selectors: {configmaps: metadata.name=first}, drop: [metadata.managedFields]}}`, f.namespace))
	f.proxy = bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("unchosen", bed.Admin),
			bed.KubeContext{Name: "west", Endpoint: f.west.sockets.Endpoint, User: bed.Admin},
			bed.KubeContext{Name: "east", Endpoint: f.east.sockets.Endpoint, User: bed.Admin}),
		Args: []string{
			"--config", config, "--all-contexts", "--max-backoff=100ms", `--cors-allowed-origins=127\.0\.0\.1:\d+`,
		},
	})
	f.user = f.proxy.Issue(f.choice("--as", f.name)...)
	return f
}

func (f *fleet) choice(more ...string) []string {
	return append([]string{"--fleet", "--context=west", "--context=east"}, more...)
}

func (f *fleet) client(t *testing.T, user bed.User) *bed.Client {
	return bed.NewClient(t, f.proxy.Cluster("*"), user)
}

func (f *fleet) kubectl(t *testing.T, args ...string) bed.Kubectl {
	printed := bed.Output(t, f.proxy.Command("kubeconfig", f.choice(append(args, "--server", f.proxy.URL)...)...))
	return bed.KubectlWith(t, bed.WriteFile(t, "kubeconfig", []byte(printed)))
}

// waitStates waits until the list of clusters has these states.
func (f *fleet) waitStates(t *testing.T, want string) {
	t.Helper()
	client := bed.NewClient(t, f.proxy.Endpoint, f.user)
	bed.WaitFor(t, "the clusters", want, func() string {
		var list struct {
			Clusters []struct{ Name, State string }
		}
		client.Get("/k8s/clusters").Decode(t, &list)
		return fmt.Sprint(list.Clusters)
	})
}

func (f *fleet) cutWest(t *testing.T) {
	f.west.sockets.Refuse()
	f.waitStates(t, "[{east ready} {west down}]")
}

func (f *fleet) healWest(t *testing.T) {
	f.west.sockets.Heal()
	f.waitStates(t, "[{east ready} {west ready}]")
}

func placed(objects ...bed.Object) (names []string) {
	for _, o := range objects {
		names = append(names, o.Annotations[clusterKey]+"/"+o.Name)
	}
	return names
}

func same[T any](t *testing.T, got T, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got  %v\nwant %s", got, want)
	}
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

// The steps share their clusters, and each leaves the user's ConfigMaps as it found them.
func TestTheFleet(t *testing.T) {
	f := newFleet(t)
	f.waitStates(t, "[{east ready} {west ready}]")
	t.Run("gives what each cluster gives", f.testAnswers)
	t.Run("shows no token to a cluster", f.testTokens)
	t.Run("serves kubectl", f.testKubectl)
	t.Run("composes with views", f.testViews)
	t.Run("rides out an outage", f.testOutage)
	t.Run("serves a page", f.testPage)
	t.Run("ends its watches at a shutdown", f.testShutdown)
}

func (f *fleet) testAnswers(t *testing.T) {
	client := f.client(t, f.user)
	list := client.List(bed.Query(f.path, patient))
	same(t, placed(list.Items...), "[east/first west/first west/own]")
	for i, want := range slices.Concat(f.east.direct.List(f.path).Items, f.west.direct.List(f.path).Items) {
		got := list.Items[i]
		annotation := fmt.Sprintf(`,"annotations":{%q:%q}`, clusterKey, got.Annotations[clusterKey])
		same(t, got.Namespace, f.namespace+"@"+got.Annotations[clusterKey])
		same(t, strings.NewReplacer(annotation, "", got.Namespace, f.namespace).Replace(string(got.Raw)), string(want.Raw))
	}
	metadata := client.With("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
	same(t, placed(metadata.List(bed.Query(f.path, "fieldSelector=metadata.name=own")).Items...), "[west/own]")
	same(t, placed(client.Object(f.path+"/own")), "[west/own]")
	same(t, placed(client.Object(bed.ConfigMaps(f.namespace+"@west")+"/first")), "[west/first]")
	same(t, placed(client.List(bed.Query(f.path, "fieldSelector=metadata.namespace="+f.namespace+"@east")).Items...), "[east/first]")
	same(t, client.Do(http.MethodGet, f.path+"/none", nil).Code, "404")
	same(t, client.Do(http.MethodGet, bed.Secrets(f.namespace), nil).Code, "403")
	same(t, client.Do(http.MethodGet, bed.Query(f.path, "labelSelector=a+b"), nil).Code, "400")
	same(t, client.Watch(bed.Query(f.path, "resourceVersion="+list.Items[0].ResourceVersion)).Next().Code(), "410")

	streaming := client.Watch(bed.Query(f.path,
		"sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"))
	same(t, len(streaming.Until(bed.Event.EndsInitialEvents)), "4")

	f.west.direct.Create(bed.Secrets(f.namespace), bed.Map{"metadata": bed.Map{"name": "granted"}})
	f.east.direct.Create(bed.Secrets(f.namespace), bed.Map{"metadata": bed.Map{"name": "refused"}})
	f.west.direct.Grant(bed.User{Name: f.name}, f.namespace, bed.Read("secrets"))
	same(t, placed(client.List(bed.Secrets(f.namespace)).Items...), "[west/granted]")
	bed.Contains(t, client.Get(bed.Secrets(f.namespace)).Header.Get("Warning"), "east", "forbidden", f.name)
}

func (f *fleet) testTokens(t *testing.T) {
	own := f.reader()
	for _, path := range []string{"/k8s/clusters", "/k8s/clusters/*/api", "/k8s/clusters/%2A" + f.path} {
		refusal := bed.NewClient(t, f.proxy.Endpoint, own).Do(http.MethodGet, path, nil)
		same(t, refusal.Code, "403")
		bed.Contains(t, string(refusal.Body), "never reach another", "--fleet")
	}
	same(t, f.client(t, bed.Anonymous).Do(http.MethodGet, f.path, nil).Code, "401")
	same(t, f.client(t, bed.User{Token: f.user.Token + "x"}).Do(http.MethodGet, f.path, nil).Code, "401")
	same(t, f.client(t, f.user).As("admin", "system:masters").Do(http.MethodGet, f.path, nil).Code, "403")
	same(t, bed.NewClient(t, f.proxy.Cluster("unchosen"), f.user).Do(http.MethodGet, f.path, nil).Code, "401")
	same(t, bed.NewClient(t, f.proxy.Cluster("west"), f.user).List(f.path).Names(), "[first own]")
	single := f.proxy.Issue("--context=east", "--as", f.name)
	same(t, placed(f.client(t, single).List(f.path).Items...), "[east/first]")

	for _, request := range slices.Concat(f.east.requests.Requests(relay.Any), f.west.requests.Requests(relay.Any)) {
		lacks(t, fmt.Sprint(request.URI, request.Header), own.Token, "wpx_")
	}
	for reason, args := range map[string][]string{
		"never reach another": nil, "Argo CD": {"--as-proxy", "--format=argocd"},
		"own URL": {"--as-proxy", "--proxy-url=http://127.0.0.1:1"}, "not a view's name": {"--as-proxy", "--view=a/b"},
	} {
		result := bed.Run(t, f.proxy.Command("kubeconfig", f.choice(args...)...))
		same(t, fmt.Sprint(result.Code, result.Stdout), "1")
		bed.Contains(t, result.Stderr, reason)
	}
}

func (f *fleet) testKubectl(t *testing.T) {
	crd := f.west.direct.CreateCRD(bed.CRD{})
	kubectl := f.kubectl(t, "--as-proxy", "-n", f.namespace)
	bed.Contains(t, words(kubectl.Output("get", "configmaps")), "CLUSTER NAME DATA AGE east first 1", "west own 1")
	bed.Contains(t, words(kubectl.Output("get", "configmap", "own")), "CLUSTER NAME DATA AGE west own 1")
	bed.Contains(t, kubectl.Run("get", "configmap", "first").Stderr, "Conflict", `clusters "east", "west"`)
	bed.Contains(t, words(kubectl.Output("get", "configmap", "first", "-n", f.namespace+"@west")), "AGE west first 1")
	same(t, words(kubectl.Output("get", "namespace", f.namespace+"@west", "-o=name")), "namespace/"+f.namespace+"@west")
	bed.Contains(t, kubectl.Run("delete", "configmap", "own").Stderr, "MethodNotAllowed", "read-only")
	same(t, words(kubectl.Output("auth", "can-i", "list", "pods")), "yes")
	bed.Contains(t, words(f.kubectl(t, "--as", f.name, "-n", f.namespace).Output("auth", "can-i", "--list")),
		"configmaps [] [] [get list watch]")

	watch := bed.Start(t, kubectl.Command("get", "configmaps", "--watch", "--output-watch-events"))
	watch.WaitLog("own")
	f.east.direct.Create(f.path, bed.ConfigMap("watched", "1"))
	f.east.direct.Delete(f.path + "/watched")
	bed.Contains(t, words(watch.WaitLog("DELETED")), "DELETED east watched 1")

	f.west.direct.Create(crd.Path(f.namespace), crd.Object("custom", "1"))
	result := kubectl.Run("get", crd.Plural)
	bed.Contains(t, words(result.Stdout), "CLUSTER NAME AGE west custom")
	bed.Contains(t, result.Stderr, `Warning: left out cluster "east"`)
	bed.Contains(t, kubectl.Output("explain", crd.Plural), crd.Kind)
	client := f.client(t, f.user)
	bed.Contains(t, string(client.Get("/apis").Body), crd.APIVersion(), "apps/v1")
	bed.Contains(t, string(client.Get("/apis/"+crd.APIVersion()).Body), `"verbs":["get","list","watch"]`)
}

func (f *fleet) testViews(t *testing.T) {
	all := bed.Query(bed.ConfigMaps(""), patient)
	view := func(name string, user bed.User) *bed.Client {
		return bed.NewClient(t, f.proxy.Cluster("*").View(name), user)
	}
	same(t, f.client(t, f.user).Do(http.MethodGet, all, nil).Code, "403")
	kubectl := f.kubectl(t, "--as", f.name, "--view=mine")
	bed.Contains(t, words(kubectl.Output("get", "configmaps", "-A")),
		"NAMESPACE CLUSTER NAME DATA AGE "+f.namespace+"@east east first 1", f.namespace+"@west west own 1")
	same(t, words(kubectl.Output("auth", "can-i", "-A", "watch", "configmaps")), "yes")

	mine := view("mine", f.user)
	listAndWatch := func(want string) *bed.Watch {
		list := mine.List(all)
		same(t, placed(list.Items...), want)
		watch := mine.Watch(bed.Query(bed.ConfigMaps(""), "resourceVersion="+list.Metadata.ResourceVersion))
		f.west.direct.Patch(f.path+"/own", bed.ConfigMap("own", bed.UniqueName("value")))
		watch.Expect(bed.Modified, "own")
		return watch
	}
	other := f.west.direct.CreateNamespace(f.namespace + "x")
	f.west.direct.Create(bed.ConfigMaps(other), bed.ConfigMap("first", "4"))
	watch := listAndWatch("[east/first west/first west/own]")
	binding := f.west.direct.Grant(bed.User{Name: f.name}, other, bed.Read("configmaps"))
	same(t, watch.Next().Code(), "410")
	watch = listAndWatch("[east/first west/first west/own west/first]")
	f.west.direct.Revoke(binding)
	same(t, watch.Next().Code(), "410")

	narrow := view("narrow", f.proxy.Issue(f.choice("--as-proxy")...))
	same(t, placed(narrow.List(all).Items...), "[east/first west/first]")
	dropping := f.client(t, f.user).With("Accept", "application/json;drop=metadata.managedFields")
	lacks(t, fmt.Sprintf("%s%s%s%s", narrow.Get(all).Body, dropping.Get(f.path).Body, dropping.Get(f.path+"/own").Body,
		dropping.Watch(f.path).Next().Object.Raw), "managedFields")
	bed.Contains(t, string(f.client(t, f.user).Get(f.path).Body), "managedFields")
	unknown := view("other", f.user).Do(http.MethodGet, all, nil)
	same(t, unknown.Code, "404")
	bed.Contains(t, string(unknown.Body), "mine", "narrow")
}

func (f *fleet) testOutage(t *testing.T) {
	client := f.client(t, f.user)
	from := func(version string) *bed.Watch {
		return client.Watch(bed.Query(f.path, "allowWatchBookmarks=true&resourceVersion="+version))
	}
	whole := client.List(bed.Query(f.path, patient)).Metadata.ResourceVersion
	open := from(whole)

	f.cutWest(t)
	refusal := client.Do(http.MethodGet, f.path, nil)
	same(t, refusal.Code, "503")
	bed.Contains(t, string(refusal.Body), `lack cluster \"west\"`)
	same(t, placed(client.List(bed.Query(f.path, "resourceVersion=0")).Items...), "[east/first west/first west/own]")
	table := f.kubectl(t, "--as", f.name, "-n", f.namespace).Run("get", "configmaps")
	bed.Contains(t, words(table.Stdout+table.Stderr), "east first 1", `Warning: left out cluster "west"`)
	partial := client.List(bed.Query(f.path, "allowPartial=true"))
	same(t, placed(partial.Items...), "[east/first]")
	bed.Contains(t, client.Get(bed.Query(f.path, "allowPartial=true")).Header.Get("Warning"), `left out cluster \"west\"`)
	same(t, client.Do(http.MethodGet, f.path+"/own", nil).Code, "503")
	late := from(partial.Metadata.ResourceVersion)
	f.west.direct.Patch(f.path+"/own", bed.ConfigMap("own", "missed"))
	f.east.direct.Patch(f.path+"/first", bed.ConfigMap("first", "seen"))
	same(t, placed(open.Expect(bed.Modified, "first").Object), "[east/first]")
	late.Expect(bed.Modified, "first")
	marked := open.Until(func(e bed.Event) bool { return e.Type == bed.Bookmark })
	bookmark := marked[len(marked)-1].Object
	same(t, bookmark.Annotations["watchproxy.io/missing-clusters"], `["west"]`)

	f.healWest(t)
	open.Expect(bed.Modified, "own")
	from(bookmark.ResourceVersion).Expect(bed.Modified, "own")
	same(t, placed(late.Expect(bed.Added, "first").Object, late.Expect(bed.Added, "own").Object), "[west/first west/own]")
}

func TestTheFleetSaysWhyItMayNotActAsAUser(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{
		Kubeconfig: bed.Kubeconfig(t, f.context("east", bed.Reader), f.context("west", bed.Reader)), Args: []string{"--all-contexts"},
	})
	kubectl := bed.NewKubectl(t, proxy.Cluster("*"), proxy.Issue("--all-contexts", "--fleet", "--as", "alice"))
	said := kubectl.Run("get", "configmaps").Stderr
	_, last, _ := strings.Cut(said, "Error from server")
	bed.Contains(t, last, "east", "impersonate", "alice", "ClusterRole")
	lacks(t, said, "unknown")
}

// testPage runs the manual's code on another origin.
func (f *fleet) testPage(t *testing.T) {
	_, script, _ := strings.Cut(string(read(t, "../../docs/dashboards.md")), "```js\n")
	script, _, _ = strings.Cut(script, "```")
	page := fmt.Sprintf(`<!doctype html><p id=clusters></p><p id=listed></p><p id=objects></p><script>%s
		const proxy = %q, token = %q, path = %q;
		const get = path => fetch(proxy + path, {headers: {Authorization: "Bearer " + token}}).then(r => r.json());
		const names = items => items.map(o => o.metadata.annotations[%q] + "/" + o.metadata.name).sort().join(" ");
		get("/k8s/clusters").then(list => clusters.innerText = list.clusters.map(c => c.path).join(" "));
		get("/k8s/clusters/*" + path).then(list => listed.innerText = names(list.items));
		follow(proxy, token, path, (all, missing) => objects.innerText = names([...all.values()]) + " [" + missing + "]");
		</script>`, script, f.proxy.URL, f.user.Token, f.path, clusterKey)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, page)
	}))
	t.Cleanup(server.Close)

	b := startBrowser(t)
	b.call("Security.setIgnoreCertificateErrors", bed.Map{"ignore": true}, nil) // the proxy's CA is this test's own
	b.open(server.URL)
	b.waitText("#clusters", "/k8s/clusters/east /k8s/clusters/west")
	b.waitText("#listed", "east/first west/first west/own")
	b.waitText("#objects", "east/first west/first west/own []")
	f.cutWest(t)
	f.east.direct.Create(f.path, bed.ConfigMap("own", "1"))
	b.waitText("#objects", "east/first east/own west/first west/own [west]")
	f.healWest(t)
	f.east.direct.Delete(f.path + "/own")
	b.waitText("#objects", "east/first west/first west/own []")
	if len(b.complaints) > 0 {
		t.Errorf("the browser complained: %s", b.complaints)
	}
}

func (f *fleet) testShutdown(t *testing.T) {
	watch := f.client(t, f.user).Watch(bed.Query(f.path, "allowWatchBookmarks=true"))
	watch.Take(3)
	f.proxy.Stop()
	events, err := watch.Rest()
	bed.Check(t, err)
	f.west.direct.Patch(f.path+"/own", bed.ConfigMap("own", "after"))
	f.proxy.Start()
	last := events[len(events)-1].Object.ResourceVersion
	f.client(t, f.user).Watch(bed.Query(f.path, "resourceVersion="+last)).Expect(bed.Modified, "own")
}

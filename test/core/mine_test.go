package core_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	asTable    = "application/json;as=Table;g=meta.k8s.io;v=v1"
	asMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	streaming  = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
)

var allConfigMaps, allSecrets = bed.ConfigMaps(""), bed.Collection("v1", "secrets", "")

// tenancy is four namespaces in storage order, each with the ConfigMaps and Secrets x and y.
// Its tenant may read both kinds in a and in c.
type tenancy struct {
	*fixture
	a, b, c, d string
	tenant     bed.User
	inC        bed.Binding
}

func newTenancy(t *testing.T) *tenancy {
	n := &tenancy{fixture: newFixture(t)}
	n.a, n.b, n.c, n.d = n.namespace+"-a-1", n.namespace+"-a", n.namespace+"-c", n.namespace+"-d"
	for _, namespace := range []string{n.a, n.b, n.c, n.d} {
		n.admin.CreateNamespace(namespace)
		for _, name := range []string{"x", "y"} {
			n.admin.Create(bed.ConfigMaps(namespace), bed.ConfigMap(name, "value", "name="+name))
			n.admin.Create(bed.Secrets(namespace), named(name).With(bed.Map{"type": "example.com/" + name}))
		}
	}
	n.tenant = n.NewUser()
	n.admin.Grant(n.tenant, n.a, bed.Read("configmaps"), bed.Read("secrets"), bed.Read("namespaces"))
	n.inC = n.admin.Grant(n.tenant, n.c, bed.Read("configmaps"), bed.Read("secrets"))
	return n
}

func (n *tenancy) mine(proxy *bed.Proxy, user bed.User) *bed.Client {
	return bed.NewClient(n.t, proxy.View("mine"), user)
}

// expectItems compares a view's list with the cluster's own lists of some namespaces, byte for byte.
func (n *tenancy) expectItems(got []bed.Object, direct *bed.Client, path string, namespaces ...string) {
	n.t.Helper()
	var want []bed.Object
	for _, namespace := range namespaces {
		want = append(want, direct.List(strings.Replace(path, "/v1/", "/v1/namespaces/"+namespace+"/", 1)).Items...)
	}
	if !slices.EqualFunc(got, want, func(a, b bed.Object) bool { return string(a.Raw) == string(b.Raw) }) {
		n.t.Errorf("%s gives %v, want %v", path, got, want)
	}
}

func after(path string, list bed.List) string {
	return bed.Query(path, "resourceVersion="+list.Metadata.ResourceVersion)
}

// expectExpired checks that a watch ends with a 410, and with no change before it.
func expectExpired(t *testing.T, watch *bed.Watch) {
	t.Helper()
	if event := watch.Next(); event.Code() != http.StatusGone {
		t.Errorf("want a 410, got %v", event)
	}
}

func TestMineListsExactlyTheNamespacesThatTheClusterAllows(t *testing.T) {
	n := newTenancy(t)
	n.admin.Grant(n.tenant, n.b, bed.Allow("configmaps", "get"), bed.Read("pods"))
	proxy := bed.StartProxy(t, n.Endpoint)
	mine := n.mine(proxy, n.tenant)

	for _, accept := range []string{"application/json", asMetadata} {
		for _, path := range []string{
			allConfigMaps, allConfigMaps + "?" + anyVersion, allConfigMaps + "?resourceVersion=0&labelSelector=name%3Dy",
			allSecrets, allSecrets + "?fieldSelector=type%3Dexample.com/x",
		} {
			n.expectItems(mine.With("Accept", accept).List(path).Items, n.admin.With("Accept", accept), path, n.a, n.c)
		}
	}
	if got := mine.Get(bed.Query(allConfigMaps, anyVersion)); got.Source() != "cache" {
		t.Errorf("the list is from %s (%s)", got.Source(), got.Reason())
	}
	page := mine.With("Accept", "text/html,*/*;q=0.8").List(allConfigMaps + "?pretty=true")
	n.expectItems(page.Items, n.admin, allConfigMaps, n.a, n.c)
	impersonating := n.mine(proxy, bed.Admin).As(n.tenant.Name)
	n.expectItems(impersonating.List(allConfigMaps).Items, n.admin, allConfigMaps, n.a, n.c)
	group := bed.UniqueName("group")
	n.admin.GrantGroup(group, n.d, bed.Read("configmaps"))
	n.expectItems(n.mine(proxy, bed.Admin).As("somebody", group).List(allConfigMaps).Items, n.admin, allConfigMaps, n.d)
	n.expectItems(n.mine(proxy, n.NewUser()).List(allConfigMaps).Items, n.admin, allConfigMaps)
	everything := n.mine(proxy, bed.Admin).List(allConfigMaps).Items
	if !slices.ContainsFunc(everything, func(o bed.Object) bool { return o.Namespace == n.b }) {
		t.Error("an administrator doesn't get every namespace")
	}

	// A RoleBinding can "allow" a cluster-scoped resource in its namespace.
	n.admin.Grant(n.tenant, n.a, bed.Read("nodes"))
	isStatus(t, get(mine, "/api/v1/nodes"), http.StatusForbidden, "at the cluster scope")
	isStatus(t, get(mine, bed.ConfigMaps(n.d)), http.StatusForbidden, "cannot list")
	isStatus(t, get(mine, "/api/v1/nonsense"), http.StatusForbidden, "cannot list")
	isStatus(t, get(n.mine(proxy, bed.Stranger), allConfigMaps), http.StatusUnauthorized)
	isStatus(t, get(n.mine(proxy, n.tenant).As("admin"), allConfigMaps), http.StatusForbidden, "impersonate")
	isStatus(t, get(mine, allConfigMaps+"?fieldSelector=no%3Dsuch"), http.StatusBadRequest, "no")
	isStatus(t, get(mine, allConfigMaps+"?watch=1&fieldSelector=no%3Dsuch"), http.StatusBadRequest, "no")
	isStatus(t, get(mine, allConfigMaps+"?colour=red"), http.StatusBadRequest, "parameter")
	isStatus(t, get(mine.With("Accept", "application/yaml"), allConfigMaps), http.StatusNotAcceptable, "format")
	isStatus(t, get(mine, allSecrets+"?watch=1"), http.StatusForbidden, "--no-cache", "one namespace at a time")
	isStatus(t, get(bed.NewClient(t, proxy.View("yours"), n.tenant), "/api"), http.StatusNotFound, "mine")
	bed.NewClient(t, proxy.Cluster("test").View("mine"), n.tenant).Object(bed.ConfigMaps(n.a) + "/x")
}

func TestMinesPagesAreOneStateAndTellNothingOfOtherNamespaces(t *testing.T) {
	n := newTenancy(t)
	mine := n.mine(bed.StartProxy(t, n.Endpoint, "--session-reads=configmaps"), n.tenant)
	for _, path := range []string{allConfigMaps, allSecrets} {
		for limit := 1; limit <= 4; limit++ {
			whole := mine.List(path)
			var items []bed.Object
			for page := mine.List(fmt.Sprint(path, "?limit=", limit)); ; {
				items = append(items, page.Items...)
				if left := page.Metadata.RemainingItemCount; len(page.Items) > limit || left != nil && *left != 4-len(items) {
					t.Errorf("limit %d: a page has %v, and %v more", limit, page.Items, left)
				}
				token, _ := base64.RawURLEncoding.DecodeString(page.Metadata.Continue)
				if len(token) == 0 {
					break
				}
				bed.Contains(t, string(token), page.Items[len(page.Items)-1].Key())
				late := strings.Replace(path, "/v1/", "/v1/namespaces/"+n.c+"/", 1)
				n.admin.Create(late, named("z"))
				page = mine.List(fmt.Sprint(path, "?limit=", limit, "&continue=", page.Metadata.Continue))
				n.admin.Delete(late + "/z")
			}
			n.expectItems(items, n.admin, path, n.a, n.c)
			n.expectItems(whole.Items, n.admin, path, n.a, n.c)
		}
	}

	foreign := n.admin.List(allConfigMaps + "?limit=1").Metadata.Continue
	isStatus(t, get(mine, allConfigMaps+"?limit=1&continue="+url.QueryEscape(foreign)), http.StatusGone, "list again")
	next := allConfigMaps + "?limit=1&continue=" + mine.List(allConfigMaps+"?limit=1").Metadata.Continue
	n.admin.Grant(n.tenant, n.d, bed.Read("configmaps"))
	bed.WaitFor(t, "the next page's code", http.StatusGone, func() int { return get(mine, next).Code })
}

func TestMinesWatchesShareAStreamAndExpireWhenTheSetChanges(t *testing.T) {
	n := newTenancy(t)
	link := n.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	mine := n.mine(proxy, n.tenant)
	// listAndWatch is what an informer does. Its watch must be accepted, and give only the namespaces named.
	listAndWatch := func(namespaces ...string) (bed.List, *bed.Watch) {
		t.Helper()
		list := mine.List(bed.Query(allConfigMaps, anyVersion))
		watch := n.watchFrom("cache", mine, after(allConfigMaps, list))
		for _, namespace := range []string{n.a, n.b, n.c, n.d} {
			name := n.admin.Create(bed.ConfigMaps(namespace), named(bed.UniqueName("new"))).Name
			for slices.Contains(namespaces, namespace) {
				event := watch.Next()
				if event.Type != bed.Added || !slices.Contains(namespaces, event.Object.Namespace) {
					t.Fatalf("got %v in a watch of %v", event, namespaces)
				}
				if event.Object.Name == name {
					break
				}
			}
		}
		return list, watch
	}

	// A watch doesn't wait long for a stream that is loading.
	bed.WaitFor(t, "the source of a list", "cache", func() string { return mine.Get(bed.Query(allConfigMaps, anyVersion)).Source() })
	first, watch := listAndWatch(n.a, n.c)
	state := mine.Watch(bed.Query(allConfigMaps, streaming))
	if events := state.Until(bed.Event.EndsInitialEvents); len(events) != 7 {
		t.Errorf("the initial events are %v", events)
	}
	n.admin.Grant(n.tenant, n.a, bed.Read("configmaps"))
	n.admin.Grant(n.NewUser(), n.b, bed.Read("configmaps"))
	n.deliver(bed.ConfigMaps(n.a), watch, state)
	if open := link.OpenWatches("configmaps"); open != 1 {
		t.Errorf("%d upstream watches", open)
	}

	n.admin.Grant(n.tenant, n.b, bed.Read("configmaps"))
	expectExpired(t, watch)
	expectExpired(t, state)
	expectExpired(t, mine.Watch(after(allConfigMaps, first)))
	second, watch := listAndWatch(n.a, n.b, n.c)
	expectExpired(t, mine.Watch(after(allConfigMaps, first)))

	n.admin.Revoke(n.inC)
	expectExpired(t, watch)
	third, watch := listAndWatch(n.a, n.b)

	// A replica that has never seen the tenant goes by the bindings' versions.
	replica := n.mine(bed.StartProxy(t, n.Endpoint), n.tenant)
	expectExpired(t, replica.Watch(after(allConfigMaps, second)))
	n.deliver(bed.ConfigMaps(n.b), watch, replica.Watch(after(allConfigMaps, mine.List(allConfigMaps))))

	everywhere := n.admin.Grant(n.tenant, "", bed.Read("configmaps"))
	expectExpired(t, watch)
	expectExpired(t, mine.Watch(after(allConfigMaps, third)))
	selected := allConfigMaps + "?labelSelector=name%3D" + n.namespace
	watch = n.watchFrom("cache", mine, after(selected, mine.List(bed.Query(selected, anyVersion))))
	n.admin.Revoke(everywhere)
	expectExpired(t, watch)
}

func TestMineNeverShrinksForAFailure(t *testing.T) {
	n := newTenancy(t)
	link := n.relay()
	mine := n.mine(bed.StartProxy(t, link.Endpoint), n.tenant)
	inC := func(r relay.Request) bool { return r.Namespace == n.c || r.Resource == "selfsubjectaccessreviews" }
	link.Use(relay.Answer(inC, http.StatusInternalServerError))
	isStatus(t, get(mine, allConfigMaps), http.StatusServiceUnavailable, "access checks")
	link.Use(relay.Answer(relay.Path(bed.Secrets(n.c)), http.StatusInternalServerError))
	isStatus(t, get(mine, allSecrets), http.StatusServiceUnavailable, "500")

	own := n.NewUser()
	n.admin.Grant(own, "", bed.Read("configmaps"))
	blind := n.proxyAs(own, n.Endpoint)
	isStatus(t, get(n.mine(blind, n.tenant), allConfigMaps), http.StatusServiceUnavailable, "rolebindings")
	admin := n.mine(blind, bed.Admin)
	n.watchFrom("cache", admin, after(allConfigMaps, admin.List(bed.Query(allConfigMaps, anyVersion))))
}

func TestKubectlWorksAcrossMyNamespaces(t *testing.T) {
	n := newTenancy(t)
	proxy := bed.StartProxy(t, n.Endpoint)
	kubectl := bed.NewKubectl(t, proxy.View("mine"), n.tenant)
	words := func(args ...string) string { return strings.Join(strings.Fields(kubectl.Output(args...)), " ") }

	table := words("get", "configmaps", "-A", "--chunk-size=3")
	bed.Contains(t, table, "NAMESPACE NAME DATA AGE "+n.a+" x 1 ", n.a+" y 1 ", n.c+" x 1 ", n.c+" y 1 ")
	if got := strings.Count(table, n.namespace); got != 4 {
		t.Errorf("%d rows in %s", got, table)
	}
	if got := words("get", "namespaces"); !strings.Contains(got, n.a+" Active") || !strings.HasSuffix(got, " "+n.c) {
		t.Errorf("the namespaces are %s", got)
	}
	for question, want := range map[string]string{
		"list configmaps": "yes", "watch configmaps": "yes", "list secrets": "yes", "list namespaces": "yes",
		"watch secrets": "no", "delete configmaps": "no", "list pods": "no", "list nodes": "no",
	} {
		got := kubectl.Run(append([]string{"auth", "can-i", "-A"}, strings.Fields(question)...)...)
		if !strings.HasPrefix(got.Stdout, want) {
			t.Errorf("can-i %s: %+v", question, got)
		}
	}

	watching := bed.Start(t, kubectl.Command("get", "configmaps", "-A", "--watch"))
	watching.WaitLog(n.c)
	n.admin.Create(bed.ConfigMaps(n.b), named("hidden"))
	n.admin.Create(bed.ConfigMaps(n.c), named("shown"))
	if watching.WaitLog("shown"); strings.Contains(watching.Log(), "hidden") {
		t.Errorf("kubectl printed %s", watching.Log())
	}
}

func TestMyNamespacesHaveOnlyTheirNamesUnlessIMayReadThem(t *testing.T) {
	n := newTenancy(t)
	proxy := bed.StartProxy(t, n.Endpoint)
	mine := n.mine(proxy, n.tenant)
	const path = "/api/v1/namespaces"
	for _, parameters := range []string{"", anyVersion, "limit=1"} {
		list := mine.List(bed.Query(path, parameters))
		if !slices.Equal(list.Names(), []string{n.a, n.c}) || list.Items[0].UID == "" {
			t.Fatalf("the namespaces are %v", list.Items)
		}
		bare := list.Items[1]
		want := fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":%q}}`, n.c, bare.ResourceVersion)
		if string(bare.Raw) != want {
			t.Errorf("got %s, want %s", bare.Raw, want)
		}
	}
	if got := mine.List(path + "?labelSelector=kubernetes.io/metadata.name").Names(); !slices.Equal(got, []string{n.a}) {
		t.Errorf("a selector picks %v", got)
	}

	group := bed.UniqueName("group")
	n.admin.GrantGroup(group, n.b, bed.Read("pods"))
	if got := n.mine(proxy, bed.Admin).As("somebody", group).List(path).Names(); !slices.Equal(got, []string{n.b}) {
		t.Errorf("a group's namespaces are %v", got)
	}

	watch := mine.With("Accept", asTable).Watch(after(path, mine.List(path)))
	for _, namespace := range []string{n.b, n.c, n.a} {
		n.admin.Patch(path+"/"+namespace, bed.Map{"metadata": bed.Map{"labels": bed.Map{"colour": "red"}}})
	}
	bed.Contains(t, string(watch.Next().Object.Raw), n.a, "columnDefinitions\":[")
	n.admin.Grant(n.tenant, n.d, bed.Read("pods"))
	expectExpired(t, watch)
}

func TestMineRefusesAWatchThatWouldBeDeafToAPartOfItsList(t *testing.T) {
	n := newTenancy(t)
	listOnly := n.admin.Grant(n.tenant, n.b, bed.Allow("configmaps", "list"))
	first, second := n.mine(bed.StartProxy(t, n.Endpoint), n.tenant), n.mine(bed.StartProxy(t, n.Endpoint), n.tenant)
	for _, replica := range []*bed.Client{first, second} {
		bed.Eventually(t, func() error { // after a 410, perhaps
			answer, err := replica.Try(http.MethodGet, after(allConfigMaps+"?watch=1&timeoutSeconds=1", first.List(allConfigMaps)), nil)
			bed.Check(t, err)
			if answer.Code != http.StatusForbidden || !strings.Contains(string(answer.Body), n.b) {
				return fmt.Errorf("the watch gets %d: %s", answer.Code, answer.Body)
			}
			return nil
		})
	}
	n.admin.Revoke(listOnly)
	bed.Eventually(t, func() error {
		return first.Probe(after(allConfigMaps+"?watch=1&timeoutSeconds=1", first.List(allConfigMaps)))
	})
}

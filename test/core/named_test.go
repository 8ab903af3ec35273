package core_test

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const allNamespaces = "/api/v1/namespaces"

// viewFile is a tenancy, and a config file in whose text $a to $d are its namespaces and $team is a label's value.
type viewFile struct {
	*tenancy
	path string
}

func newViewFile(t *testing.T, views string) *viewFile {
	v := &viewFile{newTenancy(t), bed.WriteFile(t, "config.yaml", nil)}
	v.write(views)
	return v
}

func (v *viewFile) write(views string) { v.writeWith(views, "") }

func (v *viewFile) writeWith(views, settings string) {
	views = strings.NewReplacer("$a", v.a, "$b", v.b, "$c", v.c, "$d", v.d, "$team", v.namespace).Replace(views)
	bed.Check(v.t, os.Rename(bed.WriteFile(v.t, "new", []byte("views: {"+views+"}\n"+settings)), v.path))
}

func (v *viewFile) flags(more ...string) []string {
	return append(more, "--config", v.path, "--reload-interval=50ms")
}

func (v *viewFile) client(at bed.Endpoint, view string) *bed.Client {
	return bed.NewClient(v.t, at.View(view), bed.Admin)
}

// label sets a namespace's label "team", or takes it away.
func (v *viewFile) label(namespace string, isMember bool) {
	labels := bed.Map{"team": nil}
	if isMember {
		labels["team"] = v.namespace
	}
	v.admin.Patch(allNamespaces+"/"+namespace, bed.Map{"metadata": bed.Map{"labels": labels}})
}

// listAndWatch is what an informer does. The list must be the cluster's for those namespaces, and the watch accepted.
func (v *viewFile) listAndWatch(client *bed.Client, path string, namespaces ...string) (bed.List, *bed.Watch) {
	v.t.Helper()
	list := client.List(path)
	v.expectItems(list.Items, v.admin, path, namespaces...)
	watch := client.Watch(after(path, list))
	v.deliver(strings.Replace(path, "/v1/", "/v1/namespaces/"+namespaces[0]+"/", 1), watch)
	return list, watch
}

func TestANamedViewGivesWhatTheClusterGivesForItsNamespacesAndSelectors(t *testing.T) {
	for _, mode := range []string{"cache", "forward"} {
		t.Run(mode, func(t *testing.T) {
			v := newViewFile(t, `listed: {namespaces: [$c, $a]}, picked: {
				namespace-selector: team=$team, label-selectors: {configmaps: name=y},
				field-selectors: {secrets: "type!=example.com/y"}, drop: [metadata.managedFields]}`)
			v.label(v.b, true)
			v.label(v.d, true)
			proxy := bed.StartProxy(t, v.Endpoint, v.flags("--mode="+mode)...)
			v.testListed(v.client(proxy.Endpoint, "listed"))
			v.testPicked(v.client(proxy.Cluster("test"), "picked"))

			tenant := bed.NewClient(t, proxy.View("listed"), v.tenant)
			for _, path := range []string{allConfigMaps, allConfigMaps + "?watch=1", bed.ConfigMaps(v.b), "/api/v1/none"} {
				got, want := get(tenant, path), get(v.Client(v.tenant), path)
				if got.Code != want.Code || string(got.Body) != string(want.Body) {
					t.Errorf("%s: got %d %s, want %d %s", path, got.Code, got.Body, want.Code, want.Body)
				}
			}
			v.expectItems(tenant.List(bed.ConfigMaps(v.a)).Items, v.admin, allConfigMaps, v.a)
			isStatus(t, get(bed.NewClient(t, proxy.View("listed"), bed.Stranger), allConfigMaps), http.StatusUnauthorized)
			isStatus(t, get(v.client(proxy.Endpoint, "other"), "/api"), http.StatusNotFound, `"other"`, `["mine" "listed" "picked"]`)
		})
	}
}

func (v *viewFile) testListed(view *bed.Client) {
	for _, path := range []string{
		allConfigMaps, allConfigMaps + "?" + anyVersion, allConfigMaps + "?labelSelector=name%3Dy", allSecrets,
	} {
		for _, accept := range []string{"application/json", asMetadata} {
			v.expectItems(view.With("Accept", accept).List(path).Items, v.admin.With("Accept", accept), path, v.a, v.c)
		}
	}
	first := view.List(allConfigMaps + "?limit=3")
	second := view.List(allConfigMaps + "?limit=3&continue=" + first.Metadata.Continue)
	v.expectItems(append(first.Items, second.Items...), v.admin, allConfigMaps, v.a, v.c)
	v.expectItems(view.List(bed.ConfigMaps(v.a)).Items, v.admin, allConfigMaps, v.a)
	v.expectItems(view.List(bed.ConfigMaps(v.b)).Items, v.admin, allConfigMaps)
	if got := view.List(allNamespaces); !slices.Equal(got.Names(), []string{v.a, v.c}) || got.Items[1].UID == "" {
		v.t.Errorf("the namespaces are %v", got.Items)
	}
	view.Object(bed.ConfigMaps(v.b) + "/x")
	const priorities = "/apis/scheduling.k8s.io/v1/priorityclasses"
	if got, want := view.List(priorities).Names(), v.admin.List(priorities).Names(); !slices.Equal(got, want) {
		v.t.Errorf("a cluster-scoped list has %v, want %v", got, want)
	}
	isStatus(v.t, get(view, "/api/v1/none"), http.StatusNotFound)

	for _, resource := range []string{"configmaps", "secrets"} {
		all := bed.Collection("v1", resource, "")
		watch := view.Watch(after(all, view.List(all)))
		v.admin.Create(bed.Collection("v1", resource, v.namespace), named("outside"))
		v.deliver(bed.Collection("v1", resource, v.c), watch)
	}
}

func (v *viewFile) testPicked(view *bed.Client) {
	expect := func(objects []bed.Object, name string) {
		v.t.Helper()
		var got []string
		for _, o := range objects {
			got = append(got, fmt.Sprint(o.Key(), " ", strings.Contains(string(o.Raw), "managedFields")))
		}
		if want := []string{v.b + "/" + name + " false", v.d + "/" + name + " false"}; !slices.Equal(got, want) {
			v.t.Errorf("the objects, and whether each has managedFields: got %v, want %v", got, want)
		}
	}
	expect(view.List(allConfigMaps).Items, "y")
	expect(view.List(allSecrets).Items, "x")
	expect([]bed.Object{view.Object(bed.Secrets(v.b) + "/y"), view.Object(bed.Secrets(v.d) + "/y")}, "y")
	v.expectItems(view.List(allConfigMaps+"?labelSelector=name%3Dx").Items, v.admin, allConfigMaps)
	isStatus(v.t, get(view, allConfigMaps+"?labelSelector=a+b"), http.StatusBadRequest)
	for path, name := range map[string]string{allConfigMaps: "y", allSecrets: "x"} {
		events := view.Watch(bed.Query(path, streaming)).Take(2)
		expect([]bed.Object{events[0].Object, events[1].Object}, name)
	}
}

func TestANamedViewsWatchExpiresWhenANamespacesLabelsMoveItInOrOut(t *testing.T) {
	v := newViewFile(t, "team: {namespace-selector: team=$team}")
	v.label(v.a, true)
	link := v.relay()
	view := v.client(bed.StartProxy(t, link.Endpoint, v.flags()...).Endpoint, "team")
	first, watch := v.listAndWatch(view, allConfigMaps, v.a)
	_, secrets := v.listAndWatch(view, allSecrets, v.a)
	inA := view.Watch(after(bed.ConfigMaps(v.a), view.List(bed.ConfigMaps(v.a))))

	v.admin.Patch(allNamespaces+"/"+v.a, bed.Map{"metadata": bed.Map{"labels": bed.Map{"colour": "red"}}})
	v.admin.NewNamespace()
	v.deliver(bed.ConfigMaps(v.a), watch, inA)

	v.label(v.c, true)
	expectExpired(t, watch)
	expectExpired(t, secrets)
	_, watch = v.listAndWatch(view, allConfigMaps, v.a, v.c)
	expectExpired(t, view.Watch(after(allConfigMaps, first)))
	inA.Take(1) // what it covers is the same

	v.label(v.a, false)
	expectExpired(t, watch)
	expectExpired(t, inA)
	before, watch := v.listAndWatch(view, allConfigMaps, v.c)

	// A namespace that has come and gone leaves the set as it was, but not the versions in between.
	v.label(v.d, true)
	expectExpired(t, watch)
	during, watch := v.listAndWatch(view, allConfigMaps, v.c, v.d)
	v.label(v.d, false)
	expectExpired(t, watch)
	v.listAndWatch(view, allConfigMaps, v.c)
	expectExpired(t, view.Watch(after(allConfigMaps, during)))
	expectExpired(t, view.Watch(after(allConfigMaps, before)))
	if open := link.OpenWatches("namespaces"); open != 1 {
		t.Errorf("%d upstream watches of namespaces", open)
	}
}

func TestNamedViewsAreReloadedAndABadOneKeepsItsLastGoodState(t *testing.T) {
	const other = ", other: {namespaces: [$d]}"
	v := newViewFile(t, "team: {namespaces: [$a, $c]}"+other)
	proxy := bed.StartProxy(t, v.Endpoint, v.flags()...)
	view := v.client(proxy.Endpoint, "team")
	first, watch := v.listAndWatch(view, allConfigMaps, v.a, v.c)
	_, untouched := v.listAndWatch(v.client(proxy.Endpoint, "other"), allConfigMaps, v.d)

	v.write("team: {namespaces: [$c, $a]}, added: {}" + other)
	bed.Eventually(t, func() error { return v.client(proxy.Endpoint, "added").Probe("/api") })
	v.write("team: {namespace-selector: a b}" + other)
	bed.Contains(t, proxy.WaitLog("last good state"), "team", "namespace-selector")
	v.deliver(bed.ConfigMaps(v.c), watch)
	refused := bed.Run(t, proxy.Command("serve", "--config", v.path, "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"))
	if bed.Contains(t, refused.Stderr, `view "team"`, "namespace-selector"); refused.Code != 1 {
		t.Errorf("a start with a bad view ended with code %d", refused.Code)
	}

	v.write("team: {namespaces: [$b]}" + other)
	expectExpired(t, watch)
	second, watch := v.listAndWatch(view, allConfigMaps, v.b)
	expectExpired(t, view.Watch(after(allConfigMaps, first)))

	v.write("team: {namespaces: [$b], label-selectors: {configmaps: name}}" + other)
	expectExpired(t, watch)
	expectExpired(t, view.Watch(after(allConfigMaps, second)))
	watch = view.Watch(after(allConfigMaps, view.List(allConfigMaps)))
	v.admin.Delete(bed.ConfigMaps(v.b) + "/x")
	watch.Expect(bed.Deleted, "x")

	v.write(strings.TrimPrefix(other, ", "))
	expectExpired(t, watch)
	isStatus(t, get(view, allConfigMaps), http.StatusNotFound, `["mine" "other"]`)
	v.deliver(bed.ConfigMaps(v.d), untouched)

	// The view may have been another while the proxy was down.
	before, _ := v.listAndWatch(v.client(proxy.Endpoint, "other"), allConfigMaps, v.d)
	proxy.Restart()
	expectExpired(t, v.client(proxy.Endpoint, "other").Watch(after(allConfigMaps, before)))
	v.listAndWatch(v.client(proxy.Endpoint, "other"), allConfigMaps, v.d)
}

func TestAViewWhoseNamespacesCantBeReadFailsAndIsNeverEmpty(t *testing.T) {
	v := newViewFile(t, "team: {namespace-selector: team=$team}")
	v.label(v.a, true)
	own := v.NewUser()
	v.admin.Grant(own, "", bed.Read("configmaps"))
	view := v.client(v.proxyAs(own, v.Endpoint, v.flags("--max-backoff=100ms", "--not-found-timeout=100ms")...).Endpoint, "team")
	isStatus(t, get(view, allConfigMaps), http.StatusServiceUnavailable, "list and watch namespaces")

	v.admin.Grant(own, "", bed.Read("namespaces"))
	bed.Eventually(t, func() error { return view.Probe(allConfigMaps) })
	v.listAndWatch(view, allConfigMaps, v.a)
}

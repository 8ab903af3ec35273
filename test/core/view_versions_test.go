package core_test

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// A reflector that pages lists again at its last version, which with a limit is an exact one. Only a 410 moves it on.
func TestAViewGivesNoExactListFromWhichItWouldRefuseAWatch(t *testing.T) {
	v := newViewFile(t, "team: {namespaces: [$a], label-selectors: {configmaps: name=x}}")
	proxy := bed.StartProxy(t, v.Endpoint, v.flags()...)
	for view, change := range map[*bed.Client]func(){
		v.mine(proxy, v.tenant):          func() { v.admin.Grant(v.tenant, v.d, bed.Read("configmaps")) },
		v.client(proxy.Endpoint, "team"): func() { v.write("team: {namespaces: [$a], label-selectors: {configmaps: name=y}}") },
	} {
		before := after(allConfigMaps, view.List(allConfigMaps))
		watch := view.Watch(after(allConfigMaps, view.List(before+"&limit=500")))
		v.admin.Create(v.configMaps, named(bed.UniqueName("unseen")))
		change()
		expectExpired(t, watch)
		isStatus(t, get(view, before+"&limit=500"), http.StatusGone, "list again")
		isStatus(t, get(view, before+"&resourceVersionMatch=Exact"), http.StatusGone, "list again")
		view.List(after(allConfigMaps, view.List(before)) + "&limit=500")
	}
}

// Such a list's version is later than the binding's, so another replica would accept a watch from it. It is made again.
func TestMineSendsNoListThatANewBindingHasOvertaken(t *testing.T) {
	n := newTenancy(t)
	link := n.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	mine := n.mine(proxy, n.tenant)
	listDuring := func(namespace, resource string) *bed.Response {
		witness := mine.Watch(after(allNamespaces, mine.List(allNamespaces)))
		arrived, release := make(chan struct{}), make(chan struct{})
		arrive := sync.OnceFunc(func() { close(arrived) })
		link.Use(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if relay.Path(bed.Secrets(n.a))(relay.Describe(r)) {
					arrive()
					<-release
				}
				next.ServeHTTP(w, r)
			})
		})
		answered := make(chan *bed.Response, 1)
		go func() {
			response, _ := mine.Try(http.MethodGet, allSecrets, nil)
			answered <- response
		}()
		<-arrived
		func() {
			defer close(release)
			n.admin.Grant(n.tenant, namespace, bed.Read(resource))
			expectExpired(t, witness)
		}()
		response := <-answered
		if response == nil {
			t.Fatal("the list got no answer")
		}
		return response
	}
	bed.Check(t, listDuring(n.b, "pods").Err())
	var list bed.List
	listDuring(n.d, "secrets").Decode(t, &list)
	n.expectItems(list.Items, n.admin, allSecrets, n.a, n.c, n.d)
}

func TestAViewsWatchOutlivesAReload(t *testing.T) {
	const views = "team: {namespace-selector: team=$team}"
	v := newViewFile(t, views)
	v.label(v.a, true)
	link := v.relay()
	proxy := bed.StartProxy(t, link.Endpoint, v.flags()...)
	_, named := v.listAndWatch(v.client(proxy.Endpoint, "team"), allConfigMaps, v.a)
	_, mine := v.listAndWatch(v.mine(proxy, v.tenant), allConfigMaps, v.a, v.c)
	named.Take(1)

	lists := len(link.Requests(relay.FullLists("configmaps")))
	v.writeWith(views, "history-age: 7m")
	bed.Eventually(t, func() error {
		if len(link.Requests(relay.FullLists("configmaps"))) == lists {
			return errors.New("no new cache has listed")
		}
		return nil
	})
	v.deliver(bed.ConfigMaps(v.a), named, mine)
	v.label(v.d, true)
	v.admin.Revoke(v.inC)
	expectExpired(t, named)
	expectExpired(t, mine)
}

// Each list is held up until a namespace has joined, so its version is from before that and no watch may follow it.
func TestAWideViewThatKeepsChangingIsListedForOneRequest(t *testing.T) {
	v := newViewFile(t, "team: {namespace-selector: team=$team}")
	v.label(v.a, true)
	for range 10 {
		v.label(v.admin.NewNamespace(), true)
	}
	link := v.relay()
	view := v.client(bed.StartProxy(t, link.Endpoint, v.flags()...).Endpoint, "team")
	for range 3 {
		witness := view.Watch(after(allNamespaces, view.List(allNamespaces)))
		view.List(allSecrets) // which finds the floor
		link.Use(func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if !relay.Path(allSecrets)(relay.Describe(r)) {
					next.ServeHTTP(w, r)
					return
				}
				answer := httptest.NewRecorder()
				next.ServeHTTP(answer, r)
				v.label(v.admin.NewNamespace(), true)
				expectExpired(t, witness)
				maps.Copy(w.Header(), answer.Header())
				_, _ = w.Write(answer.Body.Bytes())
			})
		})
		before := len(link.Requests(relay.FullLists("secrets")))
		list := view.List(allSecrets)
		link.Use()
		v.expectItems(list.Items, v.admin, allSecrets, v.a)
		if cost := len(link.Requests(relay.FullLists("secrets"))) - before; cost != 1 {
			t.Errorf("the list cost %d", cost)
		}
		expectExpired(t, view.Watch(after(allSecrets, list)))
	}
}

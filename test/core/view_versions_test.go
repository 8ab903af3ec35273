package core_test

import (
	"net/http"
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

// Such a list's version is later than the binding's, so another replica would accept a watch from it.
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
	isStatus(t, listDuring(n.d, "secrets"), http.StatusServiceUnavailable, "changed during the request")
	n.expectItems(mine.List(allSecrets).Items, n.admin, allSecrets, n.a, n.c, n.d)
}

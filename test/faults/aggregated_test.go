package faults_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const oddGroup = "odd.example.com"

// oddAPI is an API that kube-apiserver can't be made to imitate. It has three resources: "gauges" can only
// be listed, "blanks" have no versions, and those of "fractions" are no numbers. It ends each watch at once.
func oddAPI(w http.ResponseWriter, request *http.Request) {
	r := relay.Describe(request)
	item := func(name, version string) string {
		return fmt.Sprintf(`{"apiVersion":"%s/v1","kind":"Odd","metadata":{"name":%q,"resourceVersion":%q}}`, oddGroup, name, version)
	}
	version := map[string]string{"fractions": "12/34"}[r.Resource]
	w.Header().Set("Content-Type", "application/json")
	switch asked := r.Query.Get("resourceVersion"); {
	case r.Resource == "":
		fmt.Fprintf(w, `{"kind":"APIResourceList","groupVersion":"%s/v1","resources":[{"name":"gauges","kind":"Odd","verbs":["get","list"]},
			{"name":"blanks","kind":"Odd","verbs":["list","watch"]},{"name":"fractions","kind":"Odd","verbs":["list","watch"]}]}`, oddGroup)
	case r.Verb == "list":
		fmt.Fprintf(w, `{"apiVersion":"%s/v1","kind":"OddList","metadata":{"resourceVersion":%q},"items":[%s]}`, oddGroup, version, item("a", version))
	case r.Resource == "gauges":
		relay.Status{Code: http.StatusMethodNotAllowed}.ServeHTTP(w, request)
	case asked == "":
		fmt.Fprintf(w, `{"type":"ADDED","object":%s}`+"\n", item("a", version))
	case asked == "12/34":
		fmt.Fprintf(w, `{"type":"ADDED","object":%s}`+"\n", item("b", "12/35"))
	case asked == "12/35":
		fmt.Fprintf(w, `{"type":"ADDED","object":%s}`+"\n", item("c", "9/1"))
	}
}

func TestAPIsWithNoWatchOrWithOddVersionsPassUnchangedAndCauseNoSpin(t *testing.T) {
	r := newRig(t)
	odd := relay.Match(func(r relay.Request) bool { return strings.HasPrefix(r.Path, "/apis/"+oddGroup+"/") })
	r.requests.Use(relay.Handle(odd, http.HandlerFunc(oddAPI)))
	upstream := bed.NewClient(t, r.requests.Endpoint, bed.Admin)
	path := func(resource string) string { return bed.Collection(oddGroup+"/v1", resource, "") }

	for _, resource := range []string{"gauges", "blanks", "fractions"} {
		for _, query := range []string{"", "?resourceVersion=0", "?resourceVersion=12%2F34"} {
			list := path(resource) + query
			expect(t, list, string(r.client.Get(list).Body), string(upstream.Get(list).Body))
		}
	}
	expect(t, "the answer to a watch of gauges", ask(t, r.client, from(path("gauges"), "")).Code, http.StatusMethodNotAllowed)
	expect(t, "the events of blanks", outline(expectError(t, r.client.Watch(path("blanks")), http.StatusGone)), "ADDED a")

	fractions := r.client.Watch(path("fractions"))
	for _, version := range []string{"12/34", "12/35", "9/1"} {
		expect(t, "the next version", fractions.Next().Object.ResourceVersion, version)
	}
	resumed := r.client.Watch(from(path("fractions"), "12%2F35"))
	resumed.Expect(bed.Added, "c")

	// From here each upstream watch ends at once with nothing, and the fifth in a row ends the consumer's.
	earlier := r.requests.Count(odd)
	for _, w := range []*bed.Watch{fractions, resumed} {
		expectError(t, w, http.StatusGone, "ended at once with nothing")
	}
	if count := r.requests.Count(odd) - earlier; count > 30 {
		t.Errorf("two watches cost %d requests", count)
	}
	expect(t, "panics", r.proxy.Metrics().Sum("watchproxy_panics_total"), 0)
}

func TestAnAPIServiceWithNoBackendFailsOnlyItsGroupAndIsNamed(t *testing.T) {
	r := newRig(t)
	const services, name = "/apis/apiregistration.k8s.io/v1/apiservices", "v1.backendless.example.com"
	cursor, own := r.watchBoth()
	r.direct.Create(services, bed.Map{"metadata": bed.Map{"name": name}, "spec": bed.Map{
		"group": "backendless.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
		"service": bed.Map{"namespace": r.namespace, "name": "missing"}, "insecureSkipTLSVerify": true,
	}})
	defer r.direct.Delete(services + "/" + name)
	path := bed.Collection("backendless.example.com/v1", "things", "")
	bed.WaitFor(t, "the server's answer", http.StatusServiceUnavailable, func() int { return ask(t, r.direct, path).Code })

	for _, path := range []string{path, path + "?resourceVersion=0", from(path, ""), from(path, "1")} {
		expect(t, path, ask(t, r.client, path).Code, http.StatusServiceUnavailable)
	}
	r.expectSame(cursor, own)
	r.cached(r.path("services"))
	bed.Check(t, r.client.Probe("/apis"))
	expect(t, "the cluster's state", reportOf(r.proxy).State, "ready")
	if doctor := bed.Run(t, r.proxy.Command("doctor")); !strings.Contains(doctor.Stdout, name) {
		t.Errorf("doctor does not name %s: %+v", name, doctor)
	}
}

// personalAPI looks fit to share, but lists for each caller one object, which has the caller's name.
func personalAPI(w http.ResponseWriter, request *http.Request) {
	const version = "personal.example.com/v1"
	w.Header().Set("Content-Type", "application/json")
	switch r := relay.Describe(request); {
	case r.Path == "/apis/"+version:
		fmt.Fprintf(w, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":%q,"resources":[
			{"name":"notes","kind":"Note","verbs":["list","watch"]},{"name":"memos","kind":"Note","verbs":["list","watch"]}]}`,
			version)
	case r.Verb == "list":
		fmt.Fprintf(w, `{"apiVersion":%[1]q,"kind":"NoteList","metadata":{"resourceVersion":"5"},"items":[
			{"apiVersion":%[1]q,"kind":"Note","metadata":{"name":%[2]q,"uid":%[2]q,"resourceVersion":"5"}}]}`,
			version, request.Header.Get("X-Remote-User"))
	case r.Verb == "watch":
		_ = http.NewResponseController(w).Flush()
		<-request.Context().Done()
	default:
		http.NotFound(w, request)
	}
}

func TestAnAggregatedAPIIsNotSharedThoughTheCheckForOneIsRefused(t *testing.T) {
	r := newRig(t, "--not-found-timeout=1s")
	const services, group = "/apis/apiregistration.k8s.io/v1/apiservices", "personal.example.com"
	backend := httptest.NewTLSServer(http.HandlerFunc(personalAPI))
	defer backend.Close()
	defer backend.CloseClientConnections()
	r.direct.Create(r.path("services"), bed.Map{
		"metadata": bed.Map{"name": "personal"}, "spec": bed.Map{"type": "ExternalName", "externalName": "127.0.0.1"},
	})
	r.direct.Create(services, bed.Map{"metadata": bed.Map{"name": "v1." + group}, "spec": bed.Map{
		"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
		"service": bed.Map{"namespace": r.namespace, "name": "personal", "port": backend.Listener.Addr().(*net.TCPAddr).Port},
	}})
	defer r.direct.Delete(services + "/v1." + group)
	check := asProxy.And(relay.Path(services, "/apis", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"))

	for resource, code := range map[string]int{"notes": http.StatusUnauthorized, "memos": http.StatusForbidden} {
		path := bed.Collection(group+"/v1", resource, "") + "?resourceVersion=0"
		bed.Eventually(t, func() error { return r.direct.Probe(path) })
		own := string(r.direct.Get(path).Body)
		bed.Contains(t, own, bed.Admin.Name)

		r.requests.Use(relay.Answer(check, code))
		refused := check.And(func(r relay.Request) bool { return r.Code == code })
		bed.WaitFor(t, "the check is refused", true, func() bool {
			expect(t, fmt.Sprint("the list amid ", code), string(r.client.Get(path).Body), own)
			return r.requests.Count(refused) > 0
		})
		r.requests.Use()
		bed.WaitFor(t, "the reason for the list", "aggregated-api", func() string {
			response := r.client.Get(path)
			expect(t, fmt.Sprint("the list after ", code), string(response.Body), own)
			return response.Reason()
		})
		expect(t, "the proxy's own reads of "+resource, r.requests.Count(relay.Resource(resource).And(asProxy)), 0)
	}
}

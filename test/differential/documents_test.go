package differential_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	revalidated = "cache/revalidated"
	oldData     = "cache/old-data"
)

var aggregatedDiscovery = format{"aggregated", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
	"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"}

func TestKeptDocumentsEqualTheServersAndCrossTheLinkOnceForAllConsumers(t *testing.T) {
	t.Parallel()
	r := start(t)
	first, second := r.cluster.NewUser(), r.cluster.NewUser()
	// The CRDs of other tests change none of these.
	for _, c := range []struct {
		path   string
		format format
	}{
		{"/version", plainJSON},
		{"/api", plainJSON},
		{"/api", aggregatedDiscovery},
		{"/apis/apps/v1", plainJSON},
		{"/apis/apps/v1", protobuf},
		{"/openapi/v3/apis/coordination.k8s.io/v1", plainJSON},
		{"/openapi/v3/apis/coordination.k8s.io/v1", format{"protobuf", "application/com.github.proto-openapi.spec.v3@v1.0+protobuf"}},
	} {
		for _, encoding := range []string{"identity", "gzip"} {
			what := strings.Join([]string{c.path, c.format.name, encoding}, " ")
			ask := func(client *bed.Client) *bed.Response {
				return side{Client: client.With("Accept-Encoding", encoding)}.list(t, c.format, c.path)
			}
			want := ask(r.cluster.Client(first))
			etag := want.Header.Get("ETag")
			expectSameAnswer(t, what, ask(r.proxy.Client(first)), want)

			r.link.Forget()
			got := ask(r.proxy.Client(second))
			expectSameAnswer(t, what+", again", got, want)
			expectEqual(t, what+": ETag", got.Header.Get("ETag"), etag)
			asked := relay.Path(c.path).And(relay.Token(second.Token))
			expectEqual(t, what+": requests as the consumer", r.link.Count(asked) > 0, true)
			expectEqual(t, what+": to a stranger", ask(r.proxy.Client(bed.Stranger)).Code, http.StatusUnauthorized)
			if etag == "" {
				expectOrigin(t, what, got, "forward/non-resource")
				continue
			}
			expectOrigin(t, what, got, revalidated)
			expectEqual(t, what+": bytes from the cluster", r.link.Bytes(asked), 0)
			expectEqual(t, what+": to its holder", ask(r.proxy.Client(second).With("If-None-Match", etag)).Code, http.StatusNotModified)
			expectSameAnswer(t, what+", to another's holder", ask(r.proxy.Client(second).With("If-None-Match", `"old"`)), want)
		}
	}
}

func TestANewCRDShowsInKeptDiscoveryAtOnce(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.proxied.get(t, aggregatedDiscovery, "/apis")
	crd := r.direct.CreateCRD(bed.CRD{})
	bed.WaitFor(t, "the cluster shows the CRD", true, func() bool {
		return strings.Contains(string(r.direct.get(t, aggregatedDiscovery, "/apis").Body), crd.Group)
	})
	bed.Contains(t, string(r.proxied.get(t, aggregatedDiscovery, "/apis").Body), crd.Group)
}

func TestInAnOutageDocumentsGoOnlyToThoseWhoWereGivenThem(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	link := relay.StartTCP(t, cluster.Endpoint)
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=200ms", "--hide=podtemplates", "--server-version=v1.30.1")
	known, unknown := cluster.NewUser(), cluster.NewUser()
	// Each kubectl has an empty cache of its own, as a program that has been restarted.
	resources := func(user bed.User) bed.Result {
		return bed.NewKubectl(t, proxy.Endpoint, user).Run("api-resources", "--api-group=", "--output=name")
	}
	before, version := resources(known), proxy.Client(known).Get("/version")
	bed.Contains(t, before.Stdout, "configmaps")
	bed.Contains(t, string(version.Body), "v1.30.1")

	link.Refuse()
	link.Cut()
	during := resources(known)
	expectEqual(t, "kubectl's resources", during.Stdout, before.Stdout)
	expectEqual(t, "a hidden resource is among them", strings.Contains(during.Stdout, "podtemplates"), false)
	bed.Contains(t, during.Stderr, "out of contact")
	old := proxy.Client(known).Get("/version?timeout=32s")
	expectOrigin(t, "/version", old, oldData)
	expectSameBytes(t, "/version", old.Body, version.Body)

	for what, answer := range map[string]*bed.Response{
		"another user":     proxy.Client(unknown).Do(http.MethodGet, "/version", nil),
		"a stranger":       proxy.Client(bed.Stranger).Do(http.MethodGet, "/version", nil),
		"an impersonation": proxy.Client(known).As("other").Do(http.MethodGet, "/version", nil),
		"another document": proxy.Client(known).Do(http.MethodGet, "/openapi/v2", nil),
	} {
		expectEqual(t, what, answer.Code, http.StatusServiceUnavailable)
	}

	link.Heal()
	awaitOrigin(t, "shim/version", func() *bed.Response { return proxy.Client(known).Do(http.MethodGet, "/version", nil) })
}

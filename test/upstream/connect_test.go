package upstream_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const connectListen = "--connect-listen=127.0.0.1:0"

// refusesTunnel waits until a new connection to the URL is refused with these words.
func refusesTunnel(t *testing.T, proxy *bed.Proxy, url, words string) {
	t.Helper()
	bed.Eventually(t, func() error {
		_, err := bed.NewClient(t, proxy.Tunnel(url), bed.Admin).Try(http.MethodGet, anObject, nil)
		if err == nil || !strings.Contains(err.Error(), words) {
			return fmt.Errorf("CONNECT for %s: want %q, got %w", url, words, err)
		}
		return nil
	})
}

func TestConnectServesEachClusterAtItsOwnURLAndDialsNothingElse(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	direct := cluster.Client(bed.Admin)
	// A gateway has two clusters on one host, told apart by path.
	gateway := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	gateway.Use(func(next http.Handler) http.Handler {
		paths := http.NewServeMux()
		paths.Handle("/k8s/clusters/a/", http.StripPrefix("/k8s/clusters/a", next))
		paths.Handle("/k8s/clusters/b/", relay.Status{Code: http.StatusTeapot})
		return paths
	})
	proxy := start(t, bed.Kubeconfig(t,
		bed.KubeContext{Name: "plain", Endpoint: cluster.Endpoint, User: bed.Reader},
		bed.KubeContext{Name: "b", Endpoint: gateway.Cluster("a"), User: bed.Reader},
		bed.KubeContext{Name: "a", Endpoint: gateway.Cluster("b"), User: bed.Reader},
	), "--all-contexts", "--assume=same-answers", connectListen)

	for _, url := range []string{cluster.URL, gateway.Cluster("a").URL} {
		through := bed.NewClient(t, proxy.Tunnel(url), bed.Admin)
		newWitness(t, through)
		newWitness(t, through.Over(bed.HTTP1))
		if got, want := through.Get(anObject).Body, direct.Get(anObject).Body; !bytes.Equal(got, want) {
			t.Errorf("%s: got %s, want %s", url, got, want)
		}
	}
	answers(t, bed.NewClient(t, proxy.Tunnel(gateway.Cluster("b").URL), bed.Reader), anObject, http.StatusTeapot)
	answers(t, bed.NewClient(t, proxy.Tunnel(gateway.Cluster("ab").URL), bed.Admin), anObject,
		http.StatusServiceUnavailable, "no cluster at this URL")
	answers(t, bed.NewClient(t, proxy.Tunnel(cluster.URL), cluster.NewUser()), anObject, http.StatusForbidden)
	bed.Contains(t, bed.NewKubectl(t, proxy.Tunnel(cluster.URL), bed.Admin).Output("get", "namespaces"), "default")

	unserved := relay.StartTCP(t, cluster.Endpoint)
	refusesTunnel(t, proxy, unserved.URL, "serves no cluster at this address")
	asHTTP := bed.Endpoint{URL: "http://" + unserved.Address(), ProxyURL: proxy.ConnectURL}
	answers(t, bed.NewClient(t, asHTTP, bed.Anonymous), "/", http.StatusMethodNotAllowed, "only CONNECT")
	if _, accepted := unserved.Connections(); accepted > 0 {
		t.Error("the proxy dialled an address that is no cluster's")
	}
}

func TestConnectRefusesAURLThatTwoClustersClaim(t *testing.T) {
	h := startHub(t, connectListen)
	link := relay.StartTCP(t, h.cluster.Endpoint)
	claim := func(name string, ca []byte) {
		h.direct.Create(h.secrets, bed.ArgoSecret(t, name, link.URL, bed.ArgoConfig(bed.Endpoint{CA: ca}, bed.Reader)))
	}
	claim("first", link.CA)
	h.served(t, "first")
	through := bed.NewClient(t, h.Tunnel(link.URL), bed.Admin)
	w := newWitness(t, through)
	claim("alias", append([]byte("# the same CA\n"), link.CA...))
	h.served(t, "alias")
	through.Get(anObject)

	claim("rival", bed.NewCA(t).Cert)
	refusesTunnel(t, h.Proxy, link.URL, "different CAs or proxies")
	answers(t, through, anObject, http.StatusServiceUnavailable, "different CAs or proxies")
	answers(t, h.Admin, "/status", http.StatusOK, "CONNECT to "+strings.TrimPrefix(link.URL, "https://"), `\"alias\" and \"rival\"`)
	h.served(t, "first")
	w.isUndisturbed()

	h.direct.Delete(h.secrets + "/cluster-rival")
	answers(t, through, anObject, http.StatusOK)
	h.WaitLog(`"level":"info","subject":"cluster URLs"`) // which says that the fault has ended
}

func TestOnlyTheVeryCertificateThatTheProxyHoldsIsAccepted(t *testing.T) {
	h := startHub(t, connectListen, "--anonymous-auth")
	link := relay.StartTCP(t, h.cluster.Endpoint)
	name := bed.UniqueName("admin")
	held, renewed := h.cluster.NewCertificateUser(name, "system:masters"), h.cluster.NewCertificateUser(name, "system:masters")
	secret := func(user bed.User) bed.Map {
		return bed.ClusterAPISecret(t, bed.KubeContext{Name: "capi", Endpoint: link.Endpoint, User: user})
	}
	h.direct.Create(h.secrets, secret(held))
	h.served(t, "capi")

	holder := bed.NewClient(t, h.Tunnel(link.URL), held)
	w := newWitness(t, holder)
	review := holder.Create("/apis/authentication.k8s.io/v1/selfsubjectreviews", bed.Map{})
	bed.Contains(t, string(review.Raw), name)
	answers(t, holder.As("nobody"), anObject, http.StatusForbidden, "nobody")

	const refusal = "is not the one that watchproxy holds"
	successor := bed.NewClient(t, h.Tunnel(link.URL), renewed)
	answers(t, successor, anObject, http.StatusUnauthorized, refusal)
	answers(t, bed.NewClient(t, h.Tunnel(h.cluster.URL), held), anObject, http.StatusUnauthorized, refusal)
	answers(t, bed.NewClient(t, h.Cluster("capi"), held), anObject, http.StatusForbidden, "system:anonymous")

	h.direct.Patch(h.secrets+"/capi-kubeconfig", secret(renewed))
	answers(t, successor, anObject, http.StatusOK)
	holder.Get(anObject) // the cluster would take it too, until it expires
	w.isUndisturbed()

	// Its holder must not ride on with somebody else's rights.
	h.direct.Patch(h.secrets+"/capi-kubeconfig", secret(bed.Admin))
	_, _ = w.watch.Rest()
	other := h.cluster.NewCertificateUser("other", "system:masters")
	h.direct.Patch(h.secrets+"/capi-kubeconfig", secret(other))
	answers(t, bed.NewClient(t, h.Tunnel(link.URL), other), anObject, http.StatusOK)
	for _, former := range []*bed.Client{holder, successor} {
		answers(t, former, anObject, http.StatusUnauthorized, refusal)
	}
}

func TestTheProxysCertificateCountsAtListenWhenAskedFor(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	held := cluster.NewCertificateUser("kind", "system:masters")
	proxy := start(t, bed.Kubeconfig(t,
		bed.KubeContext{Name: "own", Endpoint: cluster.Endpoint, User: held},
		bed.KubeContext{Name: "other", Endpoint: cluster.Endpoint, User: bed.Admin},
		bed.KubeContext{Name: "acting", Endpoint: cluster.Endpoint, User: held, UserFields: bed.Map{"as": "alice"}},
	), "--all-contexts", "--accept-cluster-certificates")
	newWitness(t, bed.NewClient(t, proxy.Cluster("own"), held))
	newWitness(t, bed.NewClient(t, proxy.Cluster("own"), bed.Admin))
	for _, name := range []string{"other", "acting"} {
		answers(t, bed.NewClient(t, proxy.Cluster(name), held), anObject, http.StatusUnauthorized, "client certificate")
	}
}

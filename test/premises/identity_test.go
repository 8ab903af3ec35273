package premises_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/gateway"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// printFrom prints the context of another kubeconfig than the proxy's.
func printFrom(t *testing.T, proxy *bed.Proxy, c bed.KubeContext, args ...string) consumer {
	t.Helper()
	common := []string{"kubeconfig", "--state-dir=" + proxy.Options.StateDir, "--kubeconfig=" + bed.Kubeconfig(t, c)}
	return printed(t, bed.Watchproxy(t, append(common, args...)...))
}

// waysIn prints a URL, a URL with a view, and an issued token for the plain URL.
func waysIn(t *testing.T, proxy *bed.Proxy, c bed.KubeContext) map[string]consumer {
	t.Helper()
	server := "--server=" + proxy.URL
	return map[string]consumer{
		"a printed URL":   printFrom(t, proxy, c, server),
		"a printed view":  printFrom(t, proxy, c, server, "--view=mine"),
		"an issued token": {proxy.Cluster(c.Name), printFrom(t, proxy, c, server, "--as-proxy").user},
	}
}

func TestWhatWasPrintedForOneClusterNeverReachesAnotherOfItsName(t *testing.T) {
	t.Parallel()
	for name, same := range map[string]struct{ ca, address bool }{
		"nothing else in common": {}, "the same CA": {ca: true}, "the same address": {address: true}, "both the same": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			east, west := twinSites(t)
			toEast, toWest := relay.StartHTTP(t, east.Endpoint, relay.HTTPOptions{}), relay.StartHTTP(t, west.Endpoint, relay.HTTPOptions{})
			if same.ca {
				toWest.SetCertificate(toEast.Authority.APIServing(t))
				toWest.CA = toEast.CA
			}
			address := relay.StartTCP(t, toWest.Endpoint)
			served, meant := context("default", toEast.Endpoint, bed.Admin), context("default", address.Endpoint, bed.Admin)

			// The proxy runs only to have an address and keys, until the cluster's address has changed hands.
			proxy := serve(t, bed.Kubeconfig(t, served), "--connect-listen="+bed.FreeAddress(t))
			proxy.Stop()
			ways := waysIn(t, proxy, meant)
			if same.address {
				ways["a printed tunnel"] = printFrom(t, proxy, meant, "--proxy-url="+proxy.ConnectURL)
				address.SetBackends(toEast.Endpoint)
				address.Cut()
				served.Endpoint.URL = address.URL
				proxy.Options.Kubeconfig = bed.Kubeconfig(t, served)
			}
			proxy.Start()

			for way, c := range ways {
				t.Run(way, func(t *testing.T) {
					for _, path := range reads(east.path, "east") {
						expectCode(t, c.client(t), http.MethodGet, path, http.StatusServiceUnavailable)
					}
					expectCode(t, c.client(t), http.MethodDelete, east.path+"/east", http.StatusServiceUnavailable)
				})
			}
			if sent := toEast.Count(relay.Resource("configmaps")); sent > 0 {
				t.Errorf("the other cluster got %d requests", sent)
			}
			for _, way := range []string{"--server=" + proxy.URL, "--proxy-url=" + proxy.ConnectURL} {
				expectNames(t, printFrom(t, proxy, served, way).client(t), east.path, "east")
			}
		})
	}
}

func TestAUserWhoMayNotIdentifyAClusterIsStillKeptFromAnother(t *testing.T) {
	t.Parallel()
	east, west := twinSites(t)
	user := east.reader()
	proxy := serve(t, bed.Kubeconfig(t, context("default", east.Endpoint, bed.Reader)))
	server := "--server=" + proxy.URL
	expectCode(t, printFrom(t, proxy, context("default", west.Endpoint, user), server).client(t), http.MethodGet, east.path, http.StatusServiceUnavailable)
	expectNames(t, printFrom(t, proxy, context("default", east.Endpoint, user), server).client(t), east.path, "east")
}

func TestAGatewayThatRoutesByTokenServesAURLOfItsOtherClusterButNoToken(t *testing.T) {
	t.Parallel()
	east, west := twinSites(t)
	user := west.NewUser()
	west.direct.Grant(user, "", bed.Read("configmaps"), bed.Read("namespaces"))
	front := gateway.Start(t, east.Endpoint, gateway.Route(t, west.Endpoint, user))
	proxy := serve(t, bed.Kubeconfig(t, context("default", front.Endpoint, bed.Admin)))

	ways := waysIn(t, proxy, context("default", front.Endpoint, user))
	expectNames(t, ways["a printed URL"].client(t), west.path, "west")
	expectCode(t, ways["an issued token"].client(t), http.MethodGet, west.path, http.StatusServiceUnavailable)
}

func TestAPrintedURLIsServedWhileTheProxyCanNotLogIn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	own := context("prod", s.Endpoint, bed.User{})
	own.UserFields = bed.Map{"exec": bed.Map{"apiVersion": "client.authentication.k8s.io/v1", "command": "false", "interactiveMode": "Never"}}
	proxy := serve(t, bed.Kubeconfig(t, own))
	admin := printFrom(t, proxy, context("prod", s.Endpoint, bed.Admin), "--server="+proxy.URL)
	expectCode(t, admin.client(t), http.MethodGet, s.path+"/first", http.StatusOK)
}

func TestANewCAAloneOrANewAddressAloneLocksNobodyOut(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"CA", "address"} {
		t.Run(change, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			link := relay.StartHTTP(t, s.Endpoint, relay.HTTPOptions{})
			own := context("prod", link.Endpoint, bed.Reader)
			proxy := serve(t, bed.Kubeconfig(t, own), "--connect-listen="+bed.FreeAddress(t))
			// Only the first may read the namespace that identifies the cluster.
			var ways []consumer
			for _, user := range []bed.User{bed.Admin, s.reader()} {
				theirs := context("prod", link.Endpoint, user)
				ways = append(ways, printFrom(t, proxy, theirs, "--server="+proxy.URL), printFrom(t, proxy, theirs, "--server="+proxy.URL, "--as-proxy"))
				if change == "CA" {
					ways = append(ways, printFrom(t, proxy, theirs, "--proxy-url="+proxy.ConnectURL))
				}
			}

			proxy.Stop()
			if change == "CA" {
				ca := bed.NewCA(t)
				link.SetCertificate(ca.APIServing(t))
				own.Endpoint.CA = ca.Cert
			} else {
				own.Endpoint = relay.StartTCP(t, link.Endpoint).Endpoint
			}
			proxy.Options.Kubeconfig = bed.Kubeconfig(t, own)
			proxy.Start()
			for _, way := range ways {
				expectNames(t, way.client(t), s.path, "first")
			}
		})
	}
}

func TestPathsAndTokensOfEarlierReleasesStillWork(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	key := strings.Repeat("k", 32)
	proxy := serveAs(t, bed.Reader, s.Endpoint, "--token-signing-key-file="+bed.WriteFile(t, "token.key", []byte(key)))

	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"iss":"watchproxy","ver":1,"jti":"90efda03f78a70562578e0f8","aud":["test"],"iat":%d,"exp":%d,"asProxy":true}`,
		time.Now().Unix(), time.Now().Add(time.Hour).Unix())
	signed := encode([]byte(`{"alg":"HS256","typ":"JWT"}`)) + "." + encode(claims)
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(signed))

	for _, user := range []bed.User{s.reader(), {Token: "wpx_" + signed + "." + encode(mac.Sum(nil))}} {
		expectNames(t, bed.NewClient(t, proxy.Cluster("test"), user), s.path, "first")
	}
}

func TestNeitherANameNorATokenPassesFromOneSecretToAnother(t *testing.T) {
	t.Parallel()
	for name, oneCluster := range map[string]bool{"of another cluster": false, "of the same cluster": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			east, second := twinSites(t)
			if oneCluster {
				second = east
			}
			hub, teamA, teamB := east.direct, east.direct.NewNamespace(), east.direct.NewNamespace()
			toSecond := relay.StartHTTP(t, second.Endpoint, relay.HTTPOptions{})
			first := context("prod", east.Endpoint, east.reader())
			if oneCluster {
				first.Endpoint = toSecond.Endpoint
			}
			hub.Create(bed.Secrets(teamA), bed.ClusterAPISecret(t, first))
			proxy := serveAs(t, bed.Reader, east.Endpoint, "--cluster-secrets="+teamA, "--cluster-secrets="+teamB)
			waitServed(t, proxy, "prod")
			issue := func(team string) consumer {
				return printed(t, proxy.Command("kubeconfig", "--server="+proxy.URL, "--cluster-secrets="+team, "--cluster=prod", "--as-proxy"))
			}
			ofA := issue(teamA)
			expectNames(t, ofA.client(t), east.path, "east")

			hub.Create(bed.Secrets(teamB), bed.ClusterAPISecret(t, context("prod", toSecond.Endpoint, bed.Admin)))
			waitServed(t, proxy, teamB+".prod-kubeconfig")
			// Only the second Secret's credential may read this, so a 403 would be the first's.
			if answer := issue(teamB).client(t).Do(http.MethodGet, "/api/v1/nodes", nil); answer.Code != http.StatusOK && answer.Code != http.StatusServiceUnavailable {
				t.Errorf("what was printed for the second Secret reached the first: %v", answer.Err())
			}

			hub.Delete(bed.Secrets(teamA) + "/prod-kubeconfig")
			// The proxy has seen the deletion once it serves a later Secret of that namespace.
			hub.Create(bed.Secrets(teamA), bed.ClusterAPISecret(t, context("later", east.Endpoint, bed.Reader)))
			waitServed(t, proxy, "later")
			expectCode(t, bed.NewClient(t, proxy.Cluster("prod"), bed.Admin), http.MethodGet, east.path, http.StatusServiceUnavailable)

			expectTokenRefused := func() {
				t.Helper()
				for _, endpoint := range []bed.Endpoint{ofA.Endpoint, proxy.Cluster("prod"), proxy.Cluster(teamB + ".prod-kubeconfig")} {
					answer := bed.NewClient(t, endpoint, ofA.user).Do(http.MethodDelete, east.path, nil)
					if answer.Err() == nil || answer.Source() != "proxy" {
						t.Errorf("%s: the first Secret's token got %d from %s", endpoint.URL, answer.Code, origin(answer))
					}
				}
			}
			expectTokenRefused()
			proxy.Restart()
			bed.WaitFor(t, "the second Secret is served", true, func() bool {
				return slices.ContainsFunc(served(proxy), func(name string) bool { return strings.Contains(name, "prod") })
			})
			expectTokenRefused()
			if sent := toSecond.Count(func(r relay.Request) bool { return r.Method == http.MethodDelete }); sent > 0 {
				t.Errorf("the second Secret's cluster got %d deletions", sent)
			}
		})
	}
}

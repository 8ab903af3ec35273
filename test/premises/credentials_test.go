package premises_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/gateway"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// withSecret adds a Secret, "key", and returns the path of its collection.
func (s site) withSecret() string {
	s.direct.Create(bed.Secrets(s.namespace), bed.Map{"metadata": bed.Map{"name": "key"}})
	return bed.Secrets(s.namespace)
}

func expectImpersonationRefused(t *testing.T, client *bed.Client, method, path string) {
	t.Helper()
	if answer := expectCode(t, client, method, path, http.StatusForbidden); answer.Code == http.StatusForbidden {
		bed.Contains(t, strings.ToLower(string(answer.Body)), "impersonat")
	}
}

func TestAnIssuedTokenThatImpersonatesIsRefusedWhereImpersonationIsDropped(t *testing.T) {
	t.Parallel()
	for _, way := range []struct {
		name string
		// as has the proxy's own context impersonate the user.
		as   bool
		args []string
	}{
		{name: "a token for a user"},
		{name: "assuming the other premises", args: []string{"--assume=same-answers", "--assume=rbac-only"}},
		{name: "a context that impersonates", as: true},
	} {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			secrets, user := s.withSecret(), s.reader()
			own, issue := context("test", gateway.Start(t, s.Endpoint, gateway.DropImpersonation).Endpoint, bed.Admin), "--as="+user.Name
			if way.as {
				own.UserFields, issue = bed.Map{"as": user.Name}, "--as-proxy"
			}
			proxy := serve(t, bed.Kubeconfig(t, own), way.args...)
			client := proxy.Client(proxy.Issue(issue))
			fleet := printed(t, proxy.Command("kubeconfig", "--server="+proxy.URL, "--fleet", issue)).client(t)

			for _, path := range append(reads(secrets, "key"), s.path, "/views/mine"+bed.Secrets("")) {
				expectImpersonationRefused(t, client, http.MethodGet, path)
			}
			for _, path := range []string{secrets, secrets + "?watch=true", secrets + "/key"} {
				expectImpersonationRefused(t, fleet, http.MethodGet, path)
			}
			expectImpersonationRefused(t, client, http.MethodDelete, secrets+"/key")
			expectNames(t, s.direct, secrets, "key")
			expectNames(t, proxy.Client(user), s.path, "first")
		})
	}
}

func TestIssuedTokensWorkBehindAGatewayAsFarAsItPassesImpersonationOn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	secrets := s.withSecret()
	proxy := serve(t, bed.Kubeconfig(t,
		context("passing", gateway.Start(t, s.Endpoint).Endpoint, bed.Admin),
		context("dropping", gateway.Start(t, s.Endpoint, gateway.DropImpersonation).Endpoint, bed.Admin),
	), "--all-contexts")

	user := bed.NewClient(t, proxy.Cluster("passing"), proxy.Issue("--context=passing", "--as="+s.reader().Name))
	expectNames(t, user, s.path, "first")
	expectCode(t, user, http.MethodGet, secrets, http.StatusForbidden)
	s.stillDelivers(s.watch(user))
	expectNames(t, bed.NewClient(t, proxy.Cluster("dropping"), proxy.Issue("--context=dropping", "--as-proxy")), secrets, "key")
}

func TestAGatewayThatIgnoresTokensLetsInOnlyThoseThatTheProxyCanCheck(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	secrets := s.withSecret()
	front := gateway.Start(t, s.Endpoint, gateway.TrustAddress(loopback, bed.Admin))
	proxy := serveAs(t, bed.Reader, front.Endpoint, connectListen)

	for _, user := range []bed.User{{Token: "not-a-token"}, s.reader()} {
		for _, endpoint := range []bed.Endpoint{proxy.Endpoint, proxy.View("mine"), proxy.Tunnel(front.URL)} {
			client := bed.NewClient(t, endpoint, user)
			for _, path := range append(reads(secrets, "key"), s.path+anyVersion, "/apis", "/metrics") {
				expectCode(t, client, http.MethodGet, path, http.StatusUnauthorized)
			}
			expectCode(t, client, http.MethodDelete, secrets+"/key", http.StatusUnauthorized)
		}
		if sent := front.Count(relay.Token(user.Token)); sent > 0 {
			t.Errorf("the gateway got a token that nobody checked, %d times", sent)
		}
	}
	for _, user := range []bed.User{bed.Reader, proxy.Issue("--as-proxy")} {
		expectNames(t, proxy.Client(user), secrets, "key")
		s.stillDelivers(s.watch(proxy.Client(user)))
	}
}

func TestNoRequestSlipsThroughAGatewayThatComesLater(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]struct {
		behaviour relay.Middleware
		user      func(site, *bed.Proxy) bed.User
		refusal   int
	}{
		"it drops impersonation": {
			gateway.DropImpersonation, func(s site, p *bed.Proxy) bed.User { return p.Issue("--as=" + s.reader().Name) }, http.StatusForbidden,
		},
		"it ignores tokens": {
			gateway.TrustAddress(loopback, bed.Admin), func(s site, _ *bed.Proxy) bed.User { return s.reader() }, http.StatusUnauthorized,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			secrets := s.withSecret()
			front, address := inFrontOf(t, s.Cluster, way.behaviour), relay.StartTCP(t, s.Endpoint)
			proxy := serveAs(t, bed.Admin, address.Endpoint)
			client := proxy.Client(way.user(s, proxy))
			client.Get(s.path + "/first")

			address.SetBackends(front.Endpoint)
			address.Cut()
			bed.Eventually(t, func() error {
				// A request that meets the cut may fail in any way.
				answer, err := client.Try(http.MethodDelete, secrets+"/key", nil)
				if err != nil {
					return err
				}
				if answer.Code == http.StatusServiceUnavailable {
					return answer.Err()
				}
				if answer.Code != way.refusal {
					t.Errorf("got %d, want %d: %s", answer.Code, way.refusal, answer.Body)
				}
				return nil
			})
			expectNames(t, s.direct, secrets, "key")
		})
	}
}

func TestADeletedServiceAccountsTokenSoonReadsNothingFromTheCache(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	account := s.direct.NewServiceAccount(s.namespace, "leaver")
	s.direct.Grant(account, s.namespace, bed.Read("configmaps"))
	client := serveAs(t, bed.Reader, s.Endpoint).Client(account)
	paths := []string{s.path + "?watch=true", s.path + anyVersion, s.path + "/first" + anyVersion}
	for _, path := range paths {
		waitCached(t, client, path)
	}

	s.direct.Delete(bed.Collection("v1", "serviceaccounts", s.namespace) + "/leaver")
	// The server remembers the token for ten seconds, and the proxy for ten more. The rest is for asking.
	expectRefusedWithin(t, 22*time.Second, client, http.StatusUnauthorized, paths...)
}

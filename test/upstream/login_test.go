package upstream_test

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// issuer is an OIDC provider whose refresh tokens are good for one use.
type issuer struct {
	*httptest.Server
	refreshes atomic.Int32
}

func startIssuer(t *testing.T, idToken string) *issuer {
	i := &issuer{}
	i.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		answer := bed.Map{"token_endpoint": "https://" + r.Host + "/token"}
		if r.URL.Path == "/token" {
			answer = bed.Map{"error": "invalid_grant", "error_description": "of " + r.FormValue("refresh_token")}
			if r.FormValue("refresh_token") == fmt.Sprint("refresh-", i.refreshes.Load()) {
				next := fmt.Sprint("refresh-", i.refreshes.Add(1))
				answer = bed.Map{"access_token": "unused", "id_token": idToken, "refresh_token": next}
			}
		}
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(i.Close)
	return i
}

// user returns the fields of a kubeconfig's user that has this ID token and refresh token.
func (i *issuer) user(idToken, refreshToken string) bed.Map {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Certificate().Raw})
	return bed.Map{"auth-provider": bed.Map{"name": "oidc", "config": bed.Map{
		"idp-issuer-url": i.URL, "client-id": "kubernetes", "id-token": idToken, "refresh-token": refreshToken,
		"idp-certificate-authority-data": base64.StdEncoding.EncodeToString(ca),
	}}}
}

// expiredToken is a JWT whose claims are {"exp":1}.
const expiredToken = "eyJhbGciOiJub25lIn0.eyJleHAiOjF9."

// The tokens of ServiceAccounts stand in for ID tokens: they too are JWTs that expire.
func TestAnOIDCLoginIsRefreshedOnceAndStillWorksForKubectl(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	alice, bob := admin.NewServiceAccount(namespace, "alice"), admin.NewServiceAccount(namespace, "bob")
	provider := startIssuer(t, alice.Token)
	context := func(name, user string) bed.Map {
		return bed.Map{"name": name, "context": bed.Map{"cluster": "one", "user": user}}
	}
	content, err := json.Marshal(bed.Map{
		"clusters": []bed.Map{{"name": "one", "cluster": bed.Map{
			"server": cluster.URL, "certificate-authority-data": cluster.CA,
		}}},
		"users": []bed.Map{
			{"name": "alice", "user": provider.user(expiredToken, "refresh-0")},
			{"name": "bob", "user": provider.user(bob.Token, "")},
			{"name": "spent", "user": provider.user(expiredToken, "s3cret")},
		},
		"contexts": []bed.Map{context("a", "alice"), context("b", "alice"), context("c", "bob"), context("d", "spent")},
	})
	bed.Check(t, err)
	kubeconfig := bed.WriteFile(t, "kubeconfig", content)
	proxy := start(t, kubeconfig, "--all-contexts")

	for name, want := range map[string]bed.User{"a": alice, "b": alice, "c": bob} {
		bed.WaitFor(t, "the proxy's user in "+name, want.Name, func() string { return whoAmI(t, asProxy(t, proxy, name)) })
	}
	refusal := answers(t, asProxy(t, proxy, "d"), anObject, http.StatusServiceUnavailable, "oidc", "invalid_grant")
	if text := string(refusal.Body) + proxy.Log(); containsAny(text, "s3cret", "refresh-1", alice.Token) {
		t.Errorf("a token was shown in %s", text)
	}
	stored, err := os.ReadFile(kubeconfig)
	bed.Check(t, err)
	bed.Contains(t, string(stored), "refresh-1", bob.Token)

	printed := bed.Output(t, proxy.Command("kubeconfig", "--context=a", "--server", proxy.URL))
	for _, path := range []string{kubeconfig, bed.WriteFile(t, "printed", []byte(printed))} {
		bed.Contains(t, bed.KubectlWith(t, path).Output("--context=a", "auth", "whoami"), alice.Name)
	}
	if got := provider.refreshes.Load(); got != 1 {
		t.Errorf("the login was refreshed %d times", got)
	}
}

func TestATokenStandsInUntilItsFileAppears(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	tokenFile, later := t.TempDir()+"/token", cluster.NewUser()
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{
		Name: "test", Endpoint: cluster.Endpoint, User: bed.Reader, UserFields: bed.Map{"tokenFile": tokenFile},
	})
	client := asProxy(t, start(t, kubeconfig), "test")
	bed.Contains(t, bed.KubectlWith(t, kubeconfig).Output("auth", "whoami"), whoAmI(t, client))
	write(t, tokenFile, []byte(later.Token))
	bed.WaitFor(t, "the proxy's user", later.Name, func() string { return whoAmI(t, client) })
}

func TestNoPrintedFormatHasMoreRightsThanItsContext(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	proxy := bed.StartProxy(t, cluster.Endpoint)
	own := bed.Kubeconfig(t, bed.KubeContext{
		Name: "test", Endpoint: cluster.Endpoint, User: bed.Admin, UserFields: bed.Map{"as": "alice"},
	})
	printAs := func(format string) bed.Result {
		return bed.Run(t, proxy.Command("kubeconfig", "--kubeconfig", own, "--server", proxy.URL, "--format", format))
	}
	printed := bed.WriteFile(t, "printed", []byte(printAs("kubeconfig").Stdout))
	bed.Contains(t, bed.KubectlWith(t, printed).Output("auth", "whoami"), "alice")
	for _, format := range []string{"flux", "argocd"} {
		result := printAs(format)
		bed.Contains(t, result.Stderr, `as: "alice"`, "--as USER")
		if result.Code == 0 || result.Stdout != "" {
			t.Errorf("%s: exit code %d, and %d bytes printed", format, result.Code, len(result.Stdout))
		}
	}
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"
	certutil "k8s.io/client-go/util/cert"
)

// fieldCase sets one field, and says what then comes of a request as the proxy, or of ForConfig.
type fieldCase struct {
	set  func(*rest.Config)
	want string
}

// ignoredFields tune a typed client or store refreshed tokens, and bear on neither trust nor routing.
var ignoredFields = strings.Fields(`APIPath AcceptContentTypes ContentType GroupVersion NegotiatedSerializer
	AuthConfigPersister DisableCompression QPS Burst RateLimiter WarningHandler WarningHandlerWithContext Timeout`)

func echoRequest(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, r.Proto, " ", r.URL.Path, " sni=", r.TLS.ServerName, " certs=", len(r.TLS.PeerCertificates), r.Header)
}

func withToken(next http.RoundTripper) http.RoundTripper {
	return transport.NewBearerAuthRoundTripper("wrapped", next)
}

func TestEveryFieldOfARestConfigIsHonouredRefusedOrHarmless(t *testing.T) {
	base := serve(t, true, echoRequest)
	cert, key, err := certutil.GenerateSelfSignedCertKey("proxy", nil, nil)
	must(t, err)
	file := func(content []byte) string { return write(t, t.TempDir()+"/file", string(content)) }
	forwardProxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusTeapot)
	}))
	defer forwardProxy.Close()
	proxyURL, err := url.Parse(forwardProxy.URL)
	must(t, err)
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(base.Host, "https://"))
	}
	plugin := &clientcmdapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: "/no/such/plugin"}
	denied := *plugin
	denied.PluginPolicy.PolicyType = clientcmdapi.PluginPolicyDenyAll

	type config = rest.Config
	cases := map[string][]fieldCase{
		"Host":            {{func(c *config) { c.Host += "/base" }, " /base/ "}},
		"Username":        {{func(c *config) { c.Username = "me" }, "Basic bWU6]"}},
		"Password":        {{func(c *config) { c.Username, c.Password = "me", "pw" }, "Basic bWU6cHc="}},
		"BearerToken":     {{func(c *config) { c.BearerToken = "inline" }, "Bearer inline"}},
		"BearerTokenFile": {{func(c *config) { c.BearerTokenFile = file([]byte("filed")) }, "Bearer filed"}},
		"Impersonate": {
			{func(c *config) { c.Impersonate.UserName = "alice" }, "Impersonate-User:[alice]"},
			{func(c *config) { c.Impersonate.Groups = []string{"viewers"} }, "Impersonate can't be honoured"},
		},
		"AuthProvider": {
			{func(c *config) { c.AuthProvider = &clientcmdapi.AuthProviderConfig{Name: "x"} }, `auth-provider "x"`},
		},
		"ExecProvider": {
			{func(c *config) { c.ExecProvider = plugin }, `"/no/such/plugin" is not installed`},
			{func(c *config) { c.ExecProvider = &denied }, "PluginPolicy can't be honoured"},
		},
		"Insecure":   {{func(c *config) { c.CAData, c.Insecure = nil, true }, "HTTP/2.0"}},
		"ServerName": {{func(c *config) { c.ServerName = "example.com" }, "sni=example.com"}},
		"CertFile":   {{func(c *config) { c.CertFile, c.KeyData = file(cert), key }, "certs=2"}},
		"KeyFile":    {{func(c *config) { c.CertData, c.KeyFile = cert, file(key) }, "certs=2"}},
		"CAFile":     {{func(c *config) { c.CAData, c.CAFile = nil, file(c.CAData) }, "HTTP/2.0"}},
		"CertData":   {{func(c *config) { c.CertData = cert }, "not a pair"}},
		"KeyData":    {{func(c *config) { c.CertData, c.KeyData = cert, key }, "certs=2"}},
		"CAData":     {{func(c *config) { c.CAData = cert }, "unknown authority"}},
		"NextProtos": {
			{func(c *config) { c.NextProtos = []string{"http/1.1"} }, "HTTP/1.1"},
			{func(c *config) { c.NextProtos = []string{"gateway"} }, "NextProtos can't be honoured"},
		},
		"UserAgent":     {{func(c *config) { c.UserAgent = "embedder" }, "User-Agent:[embedder]"}},
		"Transport":     {{func(c *config) { c.Transport = http.DefaultTransport }, "Transport can't be honoured"}},
		"WrapTransport": {{func(c *config) { c.Wrap(withToken) }, "Bearer wrapped"}},
		"Dial":          {{func(c *config) { c.Host, c.Dial = "https://127.0.0.1:0", dial }, "HTTP/2.0"}},
		"Proxy":         {{func(c *config) { c.Proxy = http.ProxyURL(proxyURL) }, "teapot"}},
	}
	for _, name := range ignoredFields {
		cases[name] = nil
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[rest.Config]()) {
		fieldCases, known := cases[field.Name]
		if !known && !field.Anonymous {
			t.Errorf("rest.Config has a field %s: honour it, refuse it, or list it as harmless", field.Name)
		}
		for _, c := range fieldCases {
			edited := rest.CopyConfig(base)
			c.set(edited)
			got := askWith(t, edited)
			if !strings.Contains(got, c.want) {
				t.Errorf("%s: got %q, want %q in it", field.Name, got, c.want)
			}
		}
	}
}

func askWith(t *testing.T, config *rest.Config) string {
	c, err := ForConfig("test", config)
	if err != nil {
		return err.Error()
	}
	defer c.Close()
	return ask(c.AsProxy(), request(t, "GET", "/", ""))
}

func TestWrapTransportCountsAsACredentialAndNeverTouchesAConsumersRequest(t *testing.T) {
	config := serve(t, true, echoIdentity)
	config.Wrap(withToken)
	c, err := ForConfig("test", config)
	must(t, err)
	defer c.Close()
	theirs := request(t, "GET", "/", "", "Authorization", "Bearer theirs")
	expect(t, ask(c.AsProxy(), theirs), "[Bearer wrapped] false [] [] [watchproxy] [] true")
	expect(t, ask(c.NoCredential(), request(t, "GET", "/", "")), "[] false [] [] [] [] true")
	expect(t, fmt.Sprint(c.HasCredential()), "true")
}

func TestANilConfigIsAnError(t *testing.T) {
	if got := askWith(t, nil); !strings.Contains(got, "rest.Config is nil") {
		t.Errorf("got %q", got)
	}
}

package bed

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/url"
	"os/exec"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// Endpoint is where a Kubernetes API is served.
type Endpoint struct {
	// URL may have a path, but no trailing slash.
	URL string
	// CA is the PEM that its certificate is checked against.
	CA []byte
	// ProxyURL, if set, is the HTTP proxy to go through, and ServerName the name that the certificate must have.
	ProxyURL, ServerName string
}

// Address returns host:port.
func (e Endpoint) Address() string {
	_, rest, _ := strings.Cut(e.URL, "://")
	address, _, _ := strings.Cut(rest, "/")
	return address
}

// Cluster returns the endpoint at which a proxy serves one of its clusters.
func (e Endpoint) Cluster(name string) Endpoint {
	return Endpoint{URL: e.URL + "/k8s/clusters/" + url.PathEscape(name), CA: e.CA}
}

// View returns the endpoint at which a proxy serves a view of this cluster.
func (e Endpoint) View(name string) Endpoint {
	e.URL += "/views/" + name
	return e
}

// Config returns a configuration for client-go, with no rate limit.
func (e Endpoint) Config(user User) *rest.Config {
	return &rest.Config{
		Host: e.URL, BearerToken: user.Token, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: e.CA, CertData: user.Cert, KeyData: user.Key},
	}
}

// TLS returns a configuration that trusts the endpoint and presents the user's certificate, if any.
func (e Endpoint) TLS(t T, user User) *tls.Config {
	t.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: e.ServerName}
	config.RootCAs.AppendCertsFromPEM(e.CA)
	if user.Cert != nil {
		config.Certificates = []tls.Certificate{user.TLS(t)}
	}
	return config
}

// Transport returns a transport with connections of its own, which neither adds a token nor asks for gzip.
func (e Endpoint) Transport(t T, user User, protocol Protocol) *http.Transport {
	t.Helper()
	transport := &http.Transport{
		TLSClientConfig: e.TLS(t, user), Protocols: protocol.Allowed(), DisableCompression: true, MaxIdleConnsPerHost: 64,
	}
	if e.ProxyURL != "" {
		transport.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(e.ProxyURL) }
	}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// Protocol is the highest version of HTTP to speak.
type Protocol int

// The protocols.
const (
	HTTP2 Protocol = iota
	HTTP1
)

// Allowed returns the protocol and those below it.
func (p Protocol) Allowed() *http.Protocols {
	var allowed http.Protocols
	allowed.SetHTTP1(true)
	allowed.SetHTTP2(p == HTTP2)
	return &allowed
}

// KubeContext is one entry of a kubeconfig.
type KubeContext struct {
	Name     string
	Endpoint Endpoint
	User     User
	// ClusterFields and UserFields are set last, such as "tls-server-name" or "tokenFile". A nil value unsets.
	ClusterFields, UserFields Map
}

// Kubeconfig writes a kubeconfig file and returns its path. The first context is the current one.
func Kubeconfig(t T, contexts ...KubeContext) string {
	t.Helper()
	return WriteFile(t, "kubeconfig", KubeconfigBytes(t, contexts...))
}

// KubeconfigBytes returns what Kubeconfig would write.
func KubeconfigBytes(t T, contexts ...KubeContext) []byte {
	t.Helper()
	var clusters, users, entries []Map
	var current string
	for i, c := range contexts {
		if i == 0 {
			current = c.Name
		}
		cluster := Map{"server": c.Endpoint.URL, "certificate-authority-data": c.Endpoint.CA}
		if c.Endpoint.ProxyURL != "" {
			cluster["proxy-url"], cluster["tls-server-name"] = c.Endpoint.ProxyURL, c.Endpoint.ServerName
		}
		user := Map{"token": c.User.Token, "client-certificate-data": c.User.Cert, "client-key-data": c.User.Key}
		clusters = append(clusters, Map{"name": c.Name, "cluster": cluster.With(c.ClusterFields)})
		users = append(users, Map{"name": c.Name, "user": user.With(c.UserFields)})
		entries = append(entries, Map{"name": c.Name, "context": Map{"cluster": c.Name, "user": c.Name}})
	}
	config, err := json.MarshalIndent(Map{
		"apiVersion": "v1", "kind": "Config", "current-context": current, "clusters": clusters, "users": users, "contexts": entries,
	}, "", "  ")
	Check(t, err)
	return config
}

// Kubectl runs kubectl with one kubeconfig and a discovery cache of its own.
type Kubectl struct {
	t                T
	home, kubeconfig string
}

// NewKubectl returns a kubectl for one user of an endpoint.
func NewKubectl(t T, endpoint Endpoint, user User) Kubectl {
	t.Helper()
	return KubectlWith(t, Kubeconfig(t, KubeContext{Name: "test", Endpoint: endpoint, User: user}))
}

// KubectlWith returns a kubectl for a kubeconfig file.
func KubectlWith(t T, kubeconfig string) Kubectl {
	return Kubectl{t: t, home: t.TempDir(), kubeconfig: kubeconfig}
}

// Command returns a command for Start, Run or Output, whose input and environment can still be set.
func (k Kubectl) Command(args ...string) *exec.Cmd {
	k.t.Helper()
	return isolated(k.home, Tool(k.t, assets.Kubectl), append([]string{"--kubeconfig=" + k.kubeconfig}, args...)...)
}

// Run runs kubectl, which may fail.
func (k Kubectl) Run(args ...string) Result {
	k.t.Helper()
	return Run(k.t, k.Command(args...))
}

// Output runs kubectl, which must succeed.
func (k Kubectl) Output(args ...string) string {
	k.t.Helper()
	return Output(k.t, k.Command(args...))
}

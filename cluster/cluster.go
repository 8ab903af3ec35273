// Package cluster is the way to one Kubernetes cluster: its credentials, its transports, its endpoints and its health.
//
// A Cluster has two transports, which share no connection. AsProxy carries the proxy's own credential,
// and NoCredential never does. Both take requests with relative URLs, and send a write at most once,
// unless the server rejected it with 401.
//
// Credentials and CAs rotate under a Cluster with no effect on its users: a request that is
// under way stays on its connection, and the next one uses what is current.
package cluster

import (
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/traffic"
	"github.com/watchproxy/watchproxy/status"
)

// Cluster is one API server, and the ways to it. It is safe for concurrent use.
type Cluster struct {
	name     string
	endpoint endpoint
	inPlace  []endpoint
	options  Options
	life     *lifetime

	credentials  *credentials
	asProxy      http.RoundTripper
	noCredential http.RoundTripper
	// chooser is nil unless the Spec has Endpoints.
	chooser *chooser
	servers *serverSet

	// address and secret are for the cluster's mark. otherCluster is the last request whose mark was another's.
	address, secret string
	otherCluster    atomic.Pointer[evidence]
}

// ForConfig returns the cluster that a client made from config would reach, with the default Options.
// It connects to nothing and starts nothing. The caller closes the cluster once no proxy serves it.
//
// The config's credentials, impersonation and WrapTransport apply to AsProxy alone, since any of them
// may carry the proxy's rights. Its CA, ServerName, NextProtos, Dial and Proxy apply to every request;
// Proxy is asked once, about the server's URL. Fields that tune a typed client, such as QPS, Timeout
// and ContentConfig, are ignored. Any other field that can't be honoured, such as Transport, is an
// error that names it.
func ForConfig(name string, config *rest.Config) (*Cluster, error) {
	return New(Spec{Name: name, Config: config}, Options{})
}

// New is ForConfig with options.
func New(spec Spec, options Options) (*Cluster, error) {
	server, p, err := spec.parse()
	if err != nil {
		return nil, err
	}
	options = options.withDefaults()
	c := &Cluster{name: spec.Name, endpoint: server.named, inPlace: server.inPlace, options: options, life: newLifetime()}
	c.address, c.secret = c.endpoint.hash(), spec.Secret
	c.servers = newServerSet(c)
	dialer := &dialer{
		endpoint: &c.endpoint, inPlace: c.inPlace, life: c.life, deadTimeout: options.DeadConnectionTimeout,
		meet: c.servers.meet,
	}
	c.credentials = &credentials{
		clusterName:    spec.Name,
		dialer:         dialer,
		execTimeout:    options.ExecTimeout,
		reloadInterval: options.ReloadInterval,
		fileFault:      diagnosis.NewLatch(options.Log),
		unsavedTokens:  diagnosis.NewLatch(options.Log),
		created:        time.Now(),
	}
	c.asProxy, c.noCredential = c.transportsTo(&c.endpoint)
	if len(c.inPlace) > 0 {
		c.chooser = newChooser(c, c.inPlace)
		c.asProxy = &failoverTransport{c.chooser, func(to *candidate) http.RoundTripper { return to.asProxy }}
		c.noCredential = &failoverTransport{c.chooser, func(to *candidate) http.RoundTripper { return to.noCredential }}
	}
	if err := c.credentials.setProfile(p); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) transportsTo(e *endpoint) (asProxy, noCredential http.RoundTripper) {
	return &asProxyTransport{endpoint: e, credentials: c.credentials, userAgent: c.options.UserAgent},
		&noCredentialTransport{endpoint: e, credentials: c.credentials}
}

// Update takes the spec's credentials and CA in place of the present ones, and ends no request.
// It reports false if the spec may lead to another server, as any with a Dial may, and the caller
// then needs a new Cluster. After an error nothing has changed.
func (c *Cluster) Update(spec Spec) (sameServer bool, err error) {
	server, p, err := spec.parse()
	if err != nil || spec.Secret != c.secret || !reflect.DeepEqual(server, destination{named: c.endpoint, inPlace: c.inPlace}) {
		return false, err
	}
	return true, c.credentials.setProfile(p)
}

// Close ends every connection and plugin, and waits for the plugins.
func (c *Cluster) Close() { c.life.Close() }

// Name is the name that the cluster is served under.
func (c *Cluster) Name() string { return c.name }

// Server is the server's URL, without userinfo.
func (c *Cluster) Server() string { return c.endpoint.url.String() }

// Endpoints says what is known of the Spec's Endpoints. They are checked from the first request on.
func (c *Cluster) Endpoints() []status.Endpoint {
	if c.chooser == nil {
		return nil
	}
	return c.chooser.report()
}

// Moved is when requests last moved from one endpoint to another, or zero.
func (c *Cluster) Moved() time.Time {
	if c.chooser == nil {
		return time.Time{}
	}
	return c.chooser.current.Load().since
}

// AsProxy sends requests with the proxy's credential, in place of any Authorization header. A request
// that has Impersonate-User acts as that user alone; any other acts as the config says.
func (c *Cluster) AsProxy() http.RoundTripper { return c.asProxy }

// NoCredential sends requests with their own headers and nothing of the proxy's credential.
func (c *Cluster) NoCredential() http.RoundTripper { return c.noCredential }

// Traffic is for the proxy's status. It counts all that has been sent to the cluster.
func (c *Cluster) Traffic() *traffic.Counter { return &c.life.traffic }

// HasCredential reports whether AsProxy may be more than anonymous. A WrapTransport counts as a credential.
func (c *Cluster) HasCredential() bool { return c.credentials.link.Load().hasCredential() }

// Impersonates reports whether the config names a user to act as.
func (c *Cluster) Impersonates() bool { return c.credentials.link.Load().profile.impersonation != nil }

// Identity is the proxy's credential in words. It never holds a secret.
func (c *Cluster) Identity() string { return c.credentials.link.Load().identity() }

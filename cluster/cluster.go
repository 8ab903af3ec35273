// Package cluster finds the clusters to serve, and carries requests to each of them.
//
// Credentials and CAs rotate under a Cluster with no effect on its users: a request that is
// under way stays on its connection, and the next one uses what is current.
package cluster

import (
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Cluster is one API server, and the ways to it.
type Cluster struct {
	name     string
	endpoint endpoint
	options  Options
	// fileFault holds while a file is unusable and its last good content stands in.
	fileFault *diagnosis.Latch

	// life ends at Close, and connections and plugins with it.
	life    context.Context
	end     context.CancelFunc
	plugins sync.WaitGroup

	// mu orders changes of the link; requests only load it.
	mu   sync.Mutex
	link atomic.Pointer[link]
	// filesRead is when the files were last read, as time since created.
	filesRead atomic.Int64
	created   time.Time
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
	return New(Entry{Name: name, Config: config}, Options{})
}

// New prepares the transports. It connects to nothing and starts nothing.
func New(entry Entry, options Options) (*Cluster, error) {
	server, p, err := entry.parse()
	if err != nil {
		return nil, err
	}
	m, err := p.read(material{})
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		name:      entry.Name,
		endpoint:  server,
		options:   options.withDefaults(),
		fileFault: diagnosis.NewLatch(options.Log),
		created:   time.Now(),
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.installLocked(p, c.newPlugin(p), m)
	return c, nil
}

// Update takes the entry's credentials and CA in place of the present ones. It reports false if
// the entry is not for this server, and the caller then needs a new Cluster. After an error
// nothing has changed.
func (c *Cluster) Update(entry Entry) (bool, error) {
	server, p, err := entry.parse()
	if err != nil || !reflect.DeepEqual(server, c.endpoint) {
		return false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.link.Load()
	if reflect.DeepEqual(p, old.profile) {
		return true, nil
	}
	m, err := p.read(material{})
	if err != nil {
		return true, err
	}
	plugin := old.plugin
	if !reflect.DeepEqual(p.exec, old.profile.exec) {
		plugin = c.newPlugin(p)
	}
	c.installLocked(p, plugin, m)
	c.fileFault.Heal()
	return true, nil
}

// Close ends every connection and plugin, and waits for the plugins.
func (c *Cluster) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.plugins.Wait()
}

// Name is the name that the cluster is served under.
func (c *Cluster) Name() string { return c.name }

// Server is the server's URL, without userinfo.
func (c *Cluster) Server() string { return c.endpoint.url.String() }

// AsProxy sends requests with the proxy's credential, in place of any Authorization header. A request
// that has Impersonate-User acts as that user alone; any other acts as the context says.
func (c *Cluster) AsProxy() http.RoundTripper { return (*ownTransport)(c) }

// NoCredential sends requests with their own headers and nothing of the proxy's credential.
func (c *Cluster) NoCredential() http.RoundTripper { return (*bareTransport)(c) }

// HasCredential reports whether AsProxy may be more than anonymous. A WrapTransport counts as a credential.
func (c *Cluster) HasCredential() bool {
	l := c.link.Load()
	return l.plugin != nil || l.authorization != nil || l.leaf != nil || l.profile.wrap != nil
}

// Impersonates reports whether the context names a user to act as.
func (c *Cluster) Impersonates() bool { return c.link.Load().profile.impersonation != nil }

// Identity is the proxy's credential in words. It never holds a secret.
func (c *Cluster) Identity() string { return c.link.Load().identity() }

// Package cluster finds the clusters to serve, and carries requests to each of them.
//
// Credentials and CAs rotate under a Cluster with no effect on its users: a request that is
// under way stays on its connection, and the next one uses what is current.
package cluster

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// The defaults of Options.
const (
	DefaultExecTimeout           = 30 * time.Second
	DefaultDeadConnectionTimeout = 18 * time.Second
	DefaultReloadInterval        = 2 * time.Second
)

// Options tunes a Cluster. A zero duration means its default.
type Options struct {
	// ExecTimeout is how long an exec plugin may run.
	ExecTimeout time.Duration
	// DeadConnectionTimeout is how soon a connection that carries nothing is given up.
	DeadConnectionTimeout time.Duration
	// ReloadInterval is how old a reading of the token, certificate and CA files may be.
	ReloadInterval time.Duration
	// UserAgent goes on requests through AsProxy that have no such header.
	UserAgent string
	Log       zerolog.Logger
}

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
	options.ExecTimeout = cmp.Or(options.ExecTimeout, DefaultExecTimeout)
	options.DeadConnectionTimeout = cmp.Or(options.DeadConnectionTimeout, DefaultDeadConnectionTimeout)
	options.ReloadInterval = cmp.Or(options.ReloadInterval, DefaultReloadInterval)
	c := &Cluster{name: entry.Name, endpoint: server, options: options, fileFault: diagnosis.NewLatch(options.Log), created: time.Now()}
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

// HasCredential reports whether AsProxy is more than anonymous.
func (c *Cluster) HasCredential() bool {
	l := c.link.Load()
	return l.plugin != nil || l.authorization != nil || l.leaf != nil
}

// Impersonates reports whether the context names a user to act as.
func (c *Cluster) Impersonates() bool { return c.link.Load().profile.impersonation != nil }

// Identity is the proxy's credential in words. It never holds a secret.
func (c *Cluster) Identity() string { return c.link.Load().identity() }

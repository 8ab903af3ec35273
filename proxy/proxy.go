// Package proxy serves the Kubernetes API of any number of clusters: from the cache
// where it can be sure of the answer and of the consumer's right to it, and else by forwarding.
package proxy

import (
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/proxy/internal/cors"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
)

// Options are what holds for all clusters.
type Options struct {
	Settings settings.Proxy
	// Tokens is nil when issued tokens are off.
	Tokens  *token.Keyring
	Log     zerolog.Logger
	Metrics *metrics.Metrics
}

// Member is a cluster to serve.
type Member struct {
	Name string
	// Cluster is nil if it can't be used. It then answers 503, and Err says why.
	Cluster  *cluster.Cluster
	Err      error
	Settings settings.Cluster
}

// Proxy is an http.Handler for the Kubernetes API.
type Proxy struct {
	opts    Options
	origins cors.Origins
	budget  *cache.Budget
	handler http.Handler
	watches *watches
	// readAhead is the memory for bodies that are held so that they can be sent again.
	readAhead *semaphore.Weighted

	// changing is held while the fleet is replaced.
	changing sync.Mutex
	fleet    atomic.Pointer[fleet]
}

// New returns a proxy with no clusters.
func New(opts Options) (*Proxy, error) {
	origins, err := cors.Compile(opts.Settings.CORSAllowedOrigins)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		opts: opts, origins: origins,
		budget:    cache.NewBudget(opts.Settings.MaxCacheBytes, opts.Settings.MaxStreams),
		watches:   newWatches(opts.Settings),
		readAhead: semaphore.NewWeighted(forward.MaxReadAheadBytes),
	}
	p.fleet.Store(&fleet{})
	p.handler = shim.WithPing(p.newRouter())
	return p, nil
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.handler.ServeHTTP(w, r) }

// SetClusters starts and stops clusters to match the members, and leaves those alone that have
// not changed. The one named atRoot, if any, is also served at "/".
func (p *Proxy) SetClusters(members []Member, atRoot string) {
	p.changing.Lock()
	defer p.changing.Unlock()
	old, next := p.fleet.Load(), &fleet{byName: map[string]*backend{}}
	for _, member := range members {
		b := old.byName[member.Name]
		if b == nil || member.Cluster == nil || b.Cluster != member.Cluster || !reflect.DeepEqual(b.Settings, member.Settings) {
			b = p.startBackend(member, b)
		}
		next.byName[member.Name] = b
	}
	next.atRoot = next.byName[atRoot]
	p.fleet.Store(next)

	var stopping sync.WaitGroup
	for name, b := range old.byName {
		if next.byName[name] == b {
			continue
		}
		stopping.Go(func() {
			b.stop()
			if next.byName[name] == nil {
				p.opts.Metrics.Forget(name)
			}
		})
	}
	stopping.Wait()
}

// Drain ends the open watches cleanly, over the given time at most, and refuses new ones.
// It returns when they are gone, or ctx has ended.
func (p *Proxy) Drain(ctx context.Context, spread time.Duration) { p.watches.drain(ctx, spread) }

// Close stops every cluster's work, and waits for it.
func (p *Proxy) Close() { p.SetClusters(nil, "") }

// Package proxy serves the Kubernetes API of any number of clusters.
//
// A consumer gets the answer that the cluster would have given it. A list or a watch comes from the cache only
// when the cache is sure of the answer and the cluster has said that this consumer may read it. Everything else
// is forwarded with the consumer's own credential. A cluster that fails costs the others nothing.
//
// To embed it, call New, start Run, name the clusters with SetClusters, and serve the Proxy over TLS.
package proxy

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/proxy/internal/route"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
	"github.com/watchproxy/watchproxy/status"
)

// Proxy is an http.Handler for the Kubernetes API. Its methods are safe for concurrent use.
type Proxy struct {
	common  *common
	handler http.Handler
	table   atomic.Pointer[route.Table[backend]]
	urls    atomic.Pointer[urlTable]

	// mu is held while the table is replaced, and guards the rest.
	mu sync.Mutex
	// stopped is set once Run's context has ended.
	stopped bool
	// members and atRoot are what the table was made from.
	members []Member
	atRoot  string
}

// New returns a proxy with no clusters, and starts nothing. It fails if a setting is invalid,
// or if the Registerer already has the metrics of another proxy.
func New(opts Options) (*Proxy, error) {
	p := &Proxy{}
	p.table.Store(&route.Table[backend]{})
	p.urls.Store(&urlTable{})
	var err error
	p.common, err = newCommon(opts, func(name string) bool { return p.table.Load().ByName[name] != nil })
	if err != nil {
		return nil, err
	}
	p.common.refresh = p.refresh
	fleet := newFleetFrontend(p.common, p.table.Load)
	p.handler = shim.WithPing(p.routeTunnels(route.NewRouter(p.table.Load, fleet.route)))
	return p, nil
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.handler.ServeHTTP(w, r) }

// Run ties the proxy's life to ctx. When ctx ends, it ends the open watches cleanly, stops every cluster's work,
// and returns once that has stopped. From then on the proxy answers 503, and SetClusters does nothing.
//
// The proxy serves before Run is called, and without it: a program that never calls Run calls Close instead.
func (p *Proxy) Run(ctx context.Context) {
	<-ctx.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.replaceLocked(nil, "")
}

// SetClusters starts and stops clusters to match the members, and leaves those alone that have not changed.
// The one named atRoot, if any, is also served at "/". A member that keeps its Cluster keeps its open watches,
// whatever its settings have become. Call it again, too, when Update has given a Cluster its first credential.
//
// A member with invalid settings, or with the name of another, answers 503. The log and Report say why.
func (p *Proxy) SetClusters(members []Member, atRoot string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.replaceLocked(members, atRoot)
	}
}

func (p *Proxy) refresh() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replaceLocked(p.members, p.atRoot)
}

func (p *Proxy) replaceLocked(members []Member, atRoot string) {
	p.members, p.atRoot = slices.Clone(members), atRoot
	old, next := p.table.Load().ByName, map[string]*backend{}
	var stopping sync.WaitGroup
	defer stopping.Wait()
	for name, member := range byName(members) {
		b := old[name]
		if b.serves(member) {
			stopping.Go(b.configure(member.Settings))
		} else {
			b = startBackend(p.common, member, b)
		}
		next[name] = b
	}
	p.table.Store(p.table.Load().Next(next, atRoot))
	p.urls.Store(new(newURLTable(next)))

	for name, b := range old {
		if next[name] == b {
			continue
		}
		stopping.Go(func() {
			b.stop()
			if next[name] == nil {
				p.common.metrics.Forget(name)
			}
		})
	}
}

// SetViews replaces the named views, which every cluster serves at /views/NAME. The open watches of a view
// that is changed or removed end with 410. If a view is invalid, nothing changes.
func (p *Proxy) SetViews(views map[string]settings.View) error { return p.common.views.Set(views) }

var errSameName = errors.New("more than one member has this name")

// byName completes the members. Neither of two with one name is used, since a token might reach the wrong one.
func byName(members []Member) map[string]Member {
	named := make(map[string]Member, len(members))
	for _, member := range members {
		if _, taken := named[member.Name]; taken {
			member.Cluster, member.Err = nil, errSameName
		}
		named[member.Name] = member.completed()
	}
	return named
}

// Report is the proxy's state. Version and Started are left for the caller.
func (p *Proxy) Report() status.Report {
	consumers := p.common.watches.report()
	report := status.Report{
		Time: time.Now(), CacheBytes: p.common.budget.Bytes(), MaxCacheBytes: p.common.Settings.MaxCacheBytes,
		Clusters: []status.Cluster{},
	}
	backends := p.table.Load().ByName
	for _, name := range slices.Sorted(maps.Keys(backends)) {
		report.Clusters = append(report.Clusters, reportBackend(backends[name], consumers[name]))
	}
	return report
}

// Drain ends the open watches cleanly, over the given time at most, and refuses new ones.
// It returns when they are gone, or ctx has ended.
func (p *Proxy) Drain(ctx context.Context, spread time.Duration) { p.common.watches.drain(ctx, spread) }

// Close stops every cluster's work, and waits for it.
func (p *Proxy) Close() { p.SetClusters(nil, "") }

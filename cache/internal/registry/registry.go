// Package registry decides which stream serves a request, starts streams on demand, and stops them.
//
// It starts a stream only for a resource that discovery lists and that is known not to be an aggregated API.
// A stream stays for as long as it is held, unless a wider one takes over its watchers or its resource is gone.
package registry

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Config describes one cluster.
type Config struct {
	*stream.Cluster
	Server kube.Server
	// AsProxy carries the proxy's credential.
	AsProxy http.RoundTripper
}

// Registry holds the streams of one cluster. It is safe for concurrent use.
type Registry struct {
	config     Config
	tasks      *task.Group
	describing round.Group[apipath.Collection, *resource]

	mu sync.Mutex
	// resources are keyed by their cluster-wide collections.
	resources map[apipath.Collection]*resource
}

// New starts nothing.
func New(config Config) *Registry {
	g := &Registry{config: config, tasks: task.NewGroup(config.OnPanic), resources: map[apipath.Collection]*resource{}}
	g.describing.Go = g.tasks.Go
	return g
}

// Close stops every stream, and waits for them.
func (g *Registry) Close() {
	g.tasks.Close()
}

// Hold returns the stream for a request, which it starts if need be, or a source.Miss.
// The stream may be loading or unshared. The caller must release it.
func (g *Registry) Hold(ctx context.Context, r *Request) (*stream.Stream, error) {
	for {
		res, err := g.describe(ctx, clusterWide(r.Collection))
		if err != nil {
			return nil, missFor(err)
		}
		own, err := res.keyFor(r)
		if err != nil {
			return nil, err
		}
		s, err := g.holdIn(res, r, own)
		if errors.Is(err, source.Miss(source.TooManyStreams)) && g.config.Budget.FreePlace() {
			s, err = g.holdIn(res, r, own)
		}
		if !errors.Is(err, errForgotten) {
			return s, err
		}
	}
}

// HoldLoaded is Hold, once the stream has loaded or failed to, or is not worth waiting for. A stream
// that fails may have been only the first choice of scope or format, so then it chooses again.
func (g *Registry) HoldLoaded(ctx context.Context, r *Request) (*stream.Stream, error) {
	var failed *stream.Stream
	for {
		s, err := g.Hold(ctx, r)
		if failed != nil {
			failed.Release()
		}
		if err != nil || s == failed {
			return s, err
		}
		// A stream that was stopped as it loaded is not worth a second wait.
		if v := s.AwaitLoaded(ctx, ReadOf(r)); !v.HasFailed() || v.Stopped {
			return s, nil
		}
		failed = s
	}
}

// Running returns the streams that could serve a request, the widest first. It starts none, and
// leaves out those that are still catching up from a past version.
func (g *Registry) Running(r *Request) []*stream.Stream {
	g.mu.Lock()
	defer g.mu.Unlock()
	res := g.resources[clusterWide(r.Collection)]
	if res == nil {
		return nil
	}
	own, err := res.keyFor(r)
	if err != nil {
		return nil
	}
	var found []*stream.Stream
	for _, m := range res.candidates(own) {
		if !m.View().IsBehind() {
			m.reused.Store(m.reused.Load() || r.Continue == "")
			found = append(found, m.Stream)
		}
	}
	return found
}

// Selections returns the streams that hold what some other selector picks, in a request's namespace and format.
// What one of them has is so, but what it lacks may exist.
func (g *Registry) Selections(r *Request) []*stream.Stream {
	g.mu.Lock()
	defer g.mu.Unlock()
	res := g.resources[clusterWide(r.Collection)]
	if res == nil {
		return nil
	}
	own, err := res.keyFor(r)
	if err != nil {
		return nil
	}
	var found []*stream.Stream
	for k, m := range res.streams {
		another := k.selector != selector{} && k.selector != own.selector
		if another && k.format == own.format && (k.namespace == "" || k.namespace == own.namespace) {
			found = append(found, m.Stream)
		}
	}
	return found
}

// Streams returns all the streams.
func (g *Registry) Streams() []*stream.Stream {
	g.mu.Lock()
	defer g.mu.Unlock()
	var all []*stream.Stream
	for _, res := range g.resources {
		for _, m := range res.streams {
			all = append(all, m.Stream)
		}
	}
	return all
}

// IsWildcard reports whether a collection spans kcp's logical clusters.
func (g *Registry) IsWildcard(collection apipath.Collection) bool {
	return g.config.Server.IsWildcard(collection)
}

// Doubt returns a fault if the cluster's 401, 403 or 404 for a read of the
// collection may be that of a server which is still starting.
func (g *Registry) Doubt(collection apipath.Collection, code int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	res := g.resources[clusterWide(collection)]
	if res == nil || !res.Namespaced && collection.Namespace != "" {
		return nil
	}
	for k, m := range res.streams {
		if k.namespace != "" && k.namespace != collection.Namespace {
			continue
		}
		if fault := m.Doubt(code); fault != nil {
			return fault
		}
	}
	return nil
}

// Sweep stops the streams that are idle or that a wider one can take over, and forgets resources that have none.
func (g *Registry) Sweep() {
	// Each stream, and those that hold all that it does.
	candidates := map[*member][]*member{}
	g.mu.Lock()
	maps.DeleteFunc(g.resources, func(_ apipath.Collection, res *resource) bool {
		return len(res.streams) == 0 && time.Since(res.described) > briefly
	})
	for _, res := range g.resources {
		for k, m := range res.streams {
			candidates[m] = res.candidates(k)
		}
	}
	g.mu.Unlock()

	// Without the lock: a store that is busy with a large list must hold up no other.
	for m, wider := range candidates {
		if m.isExpired(g.config.Tuning.IdleTimeout) || slices.ContainsFunc(wider, m.canMergeInto) {
			m.Stop()
		}
	}
}

func clusterWide(collection apipath.Collection) apipath.Collection {
	collection.Namespace = ""
	return collection
}

func (g *Registry) known(collection apipath.Collection) *resource {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.resources[collection]
}

// describe finds out what a resource is. Only one that exists is remembered.
func (g *Registry) describe(ctx context.Context, collection apipath.Collection) (*resource, error) {
	if res := g.known(collection); res != nil {
		return res, nil
	}
	return g.describing.Do(ctx, collection, func() (*resource, error) {
		if res := g.known(collection); res != nil {
			return res, nil
		}
		client := g.config.Server.Client(g.config.AsProxy, collection, "")
		res := &resource{described: time.Now(), streams: map[key]*member{}}
		var err error
		res.Resource, err = client.Discover(g.tasks.Context())
		if err != nil {
			return nil, err
		}
		res.aggregated, err = client.MayBeAggregated(g.tasks.Context(), res.Resource)
		if err != nil {
			return nil, err
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.resources[collection] = res
		return res, nil
	})
}

// missFor turns a failure of discovery into the reason for which the request goes to the cluster.
func missFor(err error) source.Miss {
	switch {
	case kube.Code(err) == http.StatusNotFound:
		return source.Miss(source.UnknownResource)
	case kube.IsRefusal(err):
		return source.Miss(source.ProxyNotAllowed)
	default:
		return source.Miss(source.StreamDown)
	}
}

var errForgotten = errors.New("the resource has been forgotten since it was described")

func (g *Registry) holdIn(res *resource, r *Request, own key) (*stream.Stream, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	collection := clusterWide(r.Collection)
	if g.resources[collection] != res {
		return nil, errForgotten
	}
	chosen := res.choose(r, own, &g.config.Tuning)
	m := res.running(chosen)
	if m != nil {
		m.reused.Store(true)
	} else {
		m = g.newMember(r, res, chosen)
		if g.tasks.Context().Err() != nil || !g.config.Budget.Admit(m.Stream) {
			return nil, source.Miss(source.TooManyStreams)
		}
		res.streams[chosen] = m
		defer g.tasks.Go(func() { g.run(collection, res, m) }) // once it is held and demanded
	}
	if chosen.namespace == own.namespace && chosen.selector == own.selector {
		m.Demand()
	}
	if r.Resumes() {
		m.BeginBy(wire.ParseVersion(r.ResourceVersion))
	}
	m.Hold()
	return m.Stream, nil
}

func (g *Registry) newMember(r *Request, res *resource, k key) *member {
	client := g.config.Server.Client(g.config.AsProxy, r.Collection, k.format.Accept())
	client.Namespace = k.namespace
	if k.selector != (selector{}) {
		client.Selector = r.Selector
	}
	if k.wholeObjects {
		client.Query = url.Values{"includeObject": {string(metav1.IncludeObject)}}
	}
	m := &member{key: k, Stream: stream.New(stream.Config{
		Cluster: g.config.Cluster, Client: client, Format: k.format, Resource: res.Resource, Described: res.described,
	})}
	m.reused.Store(r.Watch)
	return m
}

// run removes a stream once it has ended. If its resource is gone its siblings find that
// out for themselves: one that has a store waits out a 404 which a new one believes.
func (g *Registry) run(collection apipath.Collection, res *resource, m *member) {
	ending := m.Run(g.tasks.Context())
	g.config.Budget.Leave(m.Stream)

	g.mu.Lock()
	defer g.mu.Unlock()
	if res.streams[m.key] == m {
		delete(res.streams, m.key)
	}
	if errors.Is(ending, stream.ErrGone) && len(res.streams) == 0 && g.resources[collection] == res {
		delete(g.resources, collection)
	}
}

// Package registry decides which stream serves a request, starts streams on demand, and stops them.
//
// A consumer that reads alone gets a stream of its own, on its own credential. One is shared from the second reader
// on, and only for a resource that discovery lists and that is known not to be an aggregated API. It is filled anew on
// the proxy's credential, so what came on a consumer's goes to nobody else.
// A stream stays for as long as it is held, unless a wider one takes over its watchers or its resource is gone.
package registry

import (
	"cmp"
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
	"github.com/watchproxy/watchproxy/settings"
)

// Config describes one cluster.
type Config struct {
	*stream.Cluster
	Server kube.Server
	// AsProxy carries the proxy's credential.
	AsProxy      http.RoundTripper
	SessionReads settings.Resources
}

// Registry holds the streams of one cluster. It is safe for concurrent use.
type Registry struct {
	config     Config
	tasks      *task.Group
	describing round.Group[*resource, struct{}]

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

// Hold returns the stream for a request, which it starts if need be, or a source.Miss or ErrUnchecked.
// The stream may be loading or unshared. The caller must release it.
func (g *Registry) Hold(ctx context.Context, r *Request) (*stream.Stream, error) {
	mustOwn, madeRoom := false, false
	for {
		s, res, err := g.hold(r, mustOwn)
		switch {
		case errors.Is(err, errUndescribed):
			if err = g.describe(ctx, clusterWide(r.Collection), res); err != nil && !r.MayOwn {
				return nil, missFor(err)
			}
			mustOwn = err != nil
		case !errors.Is(err, source.Miss(source.TooManyStreams)), madeRoom:
			return s, err
		case r.Unchecked:
			return nil, ErrUnchecked
		case !g.config.Budget.FreePlace():
			return nil, err
		default:
			madeRoom = true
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
		v := s.AwaitLoaded(ctx, ReadOf(r))
		if s.IsOwned() && v.Unshared == source.OpaqueVersion {
			g.noteUnversioned(r.Collection)
		}
		if !v.HasFailed() || v.Stopped || s.IsOwned() && v.Unshared != source.UnknownFormat {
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
	res, own := g.findLocked(r)
	if res == nil {
		return nil
	}
	var found []*stream.Stream
	for _, m := range res.candidates(own, &r.Selector) {
		if r.Continue == "" {
			m.Reuse()
		}
		if !m.View().IsBehind() {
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
	res, own := g.findLocked(r)
	if res == nil {
		return nil
	}
	var found []*stream.Stream
	for k, m := range res.streams {
		another := k.selector != selector{} && k.selector != own.selector
		if another && (k.owner == "" || k.owner == own.owner) && k.format == own.format && (k.namespace == "" || k.namespace == own.namespace) {
			found = append(found, m.Stream)
		}
	}
	return found
}

// findLocked returns a request's resource and its own key, or nil if no stream could serve it.
func (g *Registry) findLocked(r *Request) (*resource, key) {
	if res := g.resources[clusterWide(r.Collection)]; res != nil {
		if own, err := res.keyFor(r); err == nil {
			return res, own
		}
	}
	return nil, key{}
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
		// Only discovery says that a resource has namespaces at all.
		if k.namespace != collection.Namespace && (k.namespace != "" || res.described.IsZero()) {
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
		maps.DeleteFunc(res.passed, func(_ key, r reader) bool { return time.Since(r.at) > briefly })
		return len(res.streams)+len(res.passed) == 0 && time.Since(res.described) > briefly && !res.isUnversioned()
	})
	for _, res := range g.resources {
		for k, m := range res.streams {
			candidates[m] = res.candidates(k, &m.selector)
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

func (g *Registry) noteUnversioned(collection apipath.Collection) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if res := g.resources[clusterWide(collection)]; res != nil {
		res.unversioned = time.Now()
	}
}

// describe finds out what a resource is, before it is shared.
func (g *Registry) describe(ctx context.Context, collection apipath.Collection, res *resource) error {
	_, err := g.describing.Do(ctx, res, func() (done struct{}, err error) {
		g.mu.Lock()
		isDescribed := !res.described.IsZero()
		g.mu.Unlock()
		if isDescribed {
			return done, nil
		}
		client, asked := g.config.Server.Client(g.config.AsProxy, collection, ""), time.Now()
		found, err := client.Discover(g.tasks.Context())
		if err != nil {
			return done, err
		}
		aggregated, err := client.MayBeAggregated(g.tasks.Context(), found)
		if err != nil {
			return done, err
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		// A sweep may have forgotten it meanwhile.
		for _, each := range []*resource{res, g.resourceLocked(collection)} {
			each.Resource, each.aggregated, each.described = found, aggregated, asked
		}
		return done, nil
	})
	return err
}

func (g *Registry) resourceLocked(collection apipath.Collection) *resource {
	res := g.resources[collection]
	if res == nil {
		res = &resource{groupVersion: collection.GroupVersion().String(), streams: map[key]*member{}, passed: map[key]reader{}}
		res.Resource = g.config.Server.Client(nil, collection, "").Guess()
		g.resources[collection] = res
	}
	return res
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

var errUndescribed = errors.New("the resource must be described before it is shared")

// minOwnedLimit is the least that a list must ask for to be taken for the start of a whole one.
const minOwnedLimit = 100

// whyNotOwned says why a stream would cost the cluster more than a lone reader's own request, or is "".
func whyNotOwned(r *Request) source.Reason {
	switch {
	case !r.Watch && r.Limit > 0 && r.Limit < minOwnedLimit && r.ResourceVersion != "0":
		return source.NotCurrent
	case r.Resumes() && r.Preference.Shape == wire.Table: // its list was the cluster's, and would be made twice
		return source.BeforeHistory
	default:
		return ""
	}
}

func (g *Registry) hold(r *Request, mustOwn bool) (*stream.Stream, *resource, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	collection := clusterWide(r.Collection)
	res := g.resourceLocked(collection)
	if !r.MayOwn && res.described.IsZero() {
		return nil, res, errUndescribed
	}
	own, err := res.keyFor(r)
	if !r.MayOwn {
		own, err = own.shared(), cmp.Or(res.checkShareable(&r.Selector), err)
	}
	if err != nil {
		return nil, res, err
	}
	chosen := own
	if !mustOwn {
		chosen = res.choose(r, own, &g.config.Tuning)
	}
	m := res.running(chosen)
	switch {
	case r.Unchecked && chosen.owner == "" && !canCheck(r, m):
		return nil, res, ErrUnchecked
	case m != nil:
		m.Reuse()
	case chosen.owner == "" && res.described.IsZero():
		return nil, res, errUndescribed
	case chosen.owner != "" && whyNotOwned(r) != "" && res.pass(chosen, r.Watch):
		return nil, res, source.Miss(whyNotOwned(r))
	default:
		m = g.newMember(r, res, chosen)
		if g.tasks.Context().Err() != nil || !g.config.Budget.Admit(m.Stream) {
			return nil, res, source.Miss(source.TooManyStreams)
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
	return m.Stream, res, nil
}

// canCheck reports whether a read of a shared stream, which may be nil, can be checked by its own comparison.
func canCheck(r *Request, m *member) bool {
	hasLabelsToTry := r.Selector.Fields != "" && (m == nil || !r.Selector.Same(&m.selector))
	return m != nil && m.View().Live() && !r.Watch && r.ResourceVersion == "" && !hasLabelsToTry
}

func (g *Registry) newMember(r *Request, res *resource, k key) *member {
	config := stream.Config{Cluster: g.config.Cluster, Format: k.format, Resource: res.Resource, Described: res.described}
	client := g.config.Server.Client(g.config.AsProxy, r.Collection, k.format.Accept())
	if k.owner != "" {
		isOneOff := !r.Watch && r.ResourceVersion == "" && !g.config.SessionReads.Match(r.GroupResource())
		client.Transport, config.Owner = r.Caller, &stream.Owner{First: &r.Options, IsOneOff: isOneOff}
	}
	client.Namespace = k.namespace
	if k.selector != (selector{}) {
		client.Selector = r.Selector
	}
	if k.wholeObjects {
		client.Query = url.Values{"includeObject": {string(metav1.IncludeObject)}}
	}
	config.Client = client
	m := &member{key: k, selector: client.Selector, Stream: stream.New(config)}
	if r.Watch {
		m.Reuse()
	}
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
	if errors.Is(ending, stream.ErrGone) && len(res.streams) == 0 && g.resources[collection] == res && !res.isUnversioned() {
		delete(g.resources, collection)
	}
}

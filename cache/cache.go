// Package cache answers the lists and watches of one cluster from shared upstream watches,
// and keeps open those that can't be shared.
//
// A watcher converges on the cluster's state, or ends with an error. A list is complete, and as
// recent as it was asked to be. A Cache is a read.Reader, and what it can't answer with that certainty
// is a source.Miss. The cache checks no rights: the caller does, before it asks.
//
// Package proxy runs a Cache for each cluster. Other programs can't rely on this package: it changes with any release.
package cache

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cache/internal/lister"
	"github.com/watchproxy/watchproxy/cache/internal/poll"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/session"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/cache/internal/watcher"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

// sweepInterval is how late an idle stream or an abandoned list may be dropped.
const sweepInterval = time.Second

// Options describe one cluster. Only Server, Log, Moved and Successor may be left out.
type Options struct {
	Cluster string
	// Server is the cluster's URL, which may hold a kcp prefix.
	Server string
	// Own carries the proxy's credential, and Identity names it.
	Own      read.Own
	Identity func() string
	// Rules may change from one request to the next, but not their Settings.
	Rules   func() read.Rules
	Budget  *budget.Budget
	Log     zerolog.Logger
	Metrics *metrics.Metrics
	// Moved, if set, is when Own last moved to another of the cluster's servers. For some seconds
	// from then, a version that goes backwards is that server's lag, and not a restore of etcd.
	Moved func() time.Time
	// Successor is set if the cache takes the place of another, through which writes may still be passing.
	Successor bool
}

func (o Options) notePanic(cause any) {
	o.Metrics.Panics.WithLabelValues(o.Cluster).Inc()
	o.Log.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("a stream's task panicked")
}

// Cache holds the streams of one cluster. It is safe for concurrent use.
type Cache struct {
	streams  *registry.Registry
	lists    *lister.Lister
	session  *session.Session
	watchers *watcher.Config
	// reader has all resources but the polled ones.
	reader read.Reader
}

// New makes an empty cache. Streams start on demand, and stop when Run returns.
func New(opts Options) *Cache {
	settings := opts.Rules().Settings
	tuning, account := settings.Streams, opts.Budget.NewAccount()
	server := kube.Server{URL: opts.Server, SilenceTimeout: tuning.SilenceTimeout, Charge: account.Charge}
	cluster := &stream.Cluster{
		Name: opts.Cluster, Identity: opts.Identity, Tuning: tuning, Budget: account,
		Slots: stream.NewListSlots(tuning.MaxConcurrentLists), Received: new(atomic.Uint64),
		Log: opts.Log, Metrics: opts.Metrics, OnPanic: opts.notePanic, Moved: opts.Moved,
	}
	streams := registry.New(registry.Config{
		Cluster: cluster, Server: server, AsProxy: opts.Own.Transport, SessionReads: settings.SessionReads,
	})
	lists := lister.New(streams, account)
	reads := session.New(settings.SessionReads, streams, lists)
	if opts.Successor {
		reads.ExpectUnseenWrites()
	}
	c := &Cache{
		streams: streams, lists: lists, session: reads,
		watchers: &watcher.Config{
			Cluster: cluster, Server: server, Streams: streams,
			Baselines: poll.NewBaselines(account), PollInterval: settings.PollInterval, Pace: watcher.NewPace(),
			Left: watcher.NewLeft(), Blocks: newBlocks(account), Rules: opts.Rules,
		},
	}
	c.reader = read.Fallback(shared{c.watchers, reads}, watcher.Dedicated{Config: c.watchers})
	return c
}

// Run drops what is no longer used until ctx ends, and then stops the streams.
func (c *Cache) Run(ctx context.Context) {
	defer c.watchers.Budget.Close()
	defer c.watchers.Baselines.Close()
	defer c.watchers.Blocks.Clear()
	defer c.lists.Close()
	defer c.streams.Close()
	var sessions sync.WaitGroup
	defer sessions.Wait()
	sessions.Go(func() { c.session.Run(ctx, c.watchers.OnPanic) })
	for backoff.Sleep(ctx, sweepInterval) {
		c.streams.Sweep()
		c.lists.Sweep()
		c.watchers.Baselines.Sweep()
		c.watchers.Blocks.Sweep()
		c.watchers.Budget.Enforce()
	}
}

// List implements read.Reader. Every error is a source.Miss, and so is a GET of an object that the cache doesn't hold.
func (c *Cache) List(ctx context.Context, r read.Request) (*read.Page, error) {
	return c.readerOf(r.Collection).List(ctx, r)
}

// Watch implements read.Reader.
func (c *Cache) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	return c.readerOf(r.Collection).Watch(ctx, r)
}

// WatchDirect opens a watch on the caller's own credential, which never joins a stream.
func (c *Cache) WatchDirect(ctx context.Context, r read.Request, why source.Miss) (read.Watch, error) {
	return watcher.Dedicated{Config: c.watchers}.Open(ctx, &r, read.Position{}, why)
}

func (c *Cache) readerOf(collection apipath.Collection) read.Reader {
	if c.watchers.Rules().Polls(collection.GroupResource()) {
		return watcher.Polled{Config: c.watchers}
	}
	return c.reader
}

// shared is the streams, as a read.Shared.
type shared struct {
	*watcher.Config
	session *session.Session
}

func (s shared) List(ctx context.Context, r read.Request) (*read.Page, error) {
	if why := s.Rules().WhyNot(r.GroupResource(), &r.Options, r.Preference.Shape); why != "" {
		return nil, source.Miss(why)
	}
	list := s.session.List
	if r.Name != "" {
		list = s.session.Get
	}
	page, err := list(ctx, &r)
	if err != nil {
		return nil, err
	}
	page.Blocks = s.Blocks
	return &page.Page, nil
}

// MayGet reports whether a GET is worth an access check. It does not depend on whether the object exists.
func (c *Cache) MayGet(r read.Request) bool { return c.session.MayGet(&r) }

// Observe wraps the transport of a forwarded request. Session reads are no older than the answers that pass through it.
func (c *Cache) Observe(next http.RoundTripper) http.RoundTripper { return c.session.Observe(next) }

// HandOver has the open watches go on in another cache of the same cluster, unseen by their consumers.
// Call it before Run ends.
func (c *Cache) HandOver(next *Cache) { c.watchers.HandOver(next.watchers) }

// Doubts returns a fault if the cluster's 401, 403 or 404 for a list or watch
// may be that of a server which is still starting, and so should not be passed on.
func (c *Cache) Doubts(collection apipath.Collection, code int) error {
	return c.streams.Doubt(collection, code)
}

// Report describes the streams, and counts the events that have come from upstream.
func (c *Cache) Report() (streams []status.Stream, received uint64) {
	streams = []status.Stream{}
	for _, s := range c.streams.Streams() {
		if report, shown := s.Report(); shown {
			streams = append(streams, report)
		}
	}
	slices.SortFunc(streams, func(a, b status.Stream) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.APIVersion, b.APIVersion),
			cmp.Compare(a.Prefix, b.Prefix), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Format, b.Format),
			cmp.Compare(a.FieldSelector, b.FieldSelector), cmp.Compare(a.LabelSelector, b.LabelSelector))
	})
	return streams, c.watchers.Received.Load()
}

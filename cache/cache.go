// Package cache answers the lists and watches of one cluster from shared upstream watches,
// and keeps open those that can't be shared.
//
// A watcher converges on the cluster's state, or ends with an error. A list is complete, and as
// recent as it was asked to be. Whatever can't be answered with that certainty is a Miss, for the
// caller to forward. The cache checks no rights: the caller does, before it asks.
package cache

import (
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// Options describe one cluster.
type Options struct {
	Cluster string
	// Server is the cluster's URL, which may hold a kcp prefix.
	Server string
	// Own carries the proxy's credential, and Identity names it.
	Own      http.RoundTripper
	Identity func() string
	Settings settings.Cluster
	Budget   *Budget
	Log      zerolog.Logger
	Metrics  *metrics.Metrics
}

// Request is a consumer's list or watch.
type Request struct {
	apipath.Collection
	query.Options
	// Accept is the consumer's header, and Preference what it comes to.
	Accept     string
	Preference wire.Preference
	// Unshared is why the request must not use a shared stream, or "".
	Unshared source.Reason
	// Consumer carries the consumer's credential, and ConsumerKey tells it from others.
	Consumer    http.RoundTripper
	ConsumerKey string
	// Connection is the same for requests that share one.
	Connection string
}

// Miss is the error for a request that the cluster should answer itself.
type Miss source.Reason

func (m Miss) Error() string { return source.Reason(m).Detail() }

// Cache holds the streams of one cluster.
type Cache struct {
	opts   Options
	tuning settings.Streams
	// ctx ends with Run. Streams and shared requests outlive the request that began them, so they use it.
	ctx  context.Context
	stop context.CancelFunc

	tasksMu sync.Mutex
	tasks   sync.WaitGroup

	mu        sync.Mutex
	resources map[apipath.Collection]*resource

	describing round.Group[apipath.Collection, *resource]
	listSlots  chan struct{}
	pages      *recents[pageKey, *store.Snapshot]
	baselines  *recents[baselineKey, []*wire.Object]
	received   atomic.Uint64
}

// New makes an empty cache. Streams start on demand, and stop when Run returns.
func New(opts Options) *Cache {
	c := &Cache{
		opts:      opts,
		tuning:    opts.Settings.Streams,
		resources: map[apipath.Collection]*resource{},
		listSlots: make(chan struct{}, max(1, opts.Settings.Streams.MaxConcurrentLists)),
		pages:     newRecents[pageKey, *store.Snapshot](),
		baselines: newRecents[baselineKey, []*wire.Object](),
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.describing.Go = c.spawn
	return c
}

// tendInterval is how late a time limit of a stream may be applied.
const tendInterval = time.Second

// Run tends the streams until ctx ends, and then stops them.
func (c *Cache) Run(ctx context.Context) {
	defer c.opts.Budget.join(c)()
	ticker := time.NewTicker(tendInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			c.tend(time.Now())
		case <-ctx.Done():
			c.tasksMu.Lock()
			c.stop()
			c.tasksMu.Unlock()
			c.tasks.Wait()
			return
		}
	}
}

// spawn runs a task that Run waits for. A panic ends only that task.
func (c *Cache) spawn(task func()) {
	guarded := func() {
		defer func() {
			if cause := recover(); cause != nil {
				c.opts.Metrics.Panics.WithLabelValues(c.opts.Cluster).Inc()
				c.opts.Log.Error().Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).Msg("a stream's task panicked")
			}
		}()
		task()
	}
	c.tasksMu.Lock()
	defer c.tasksMu.Unlock()
	if c.ctx.Err() != nil {
		go guarded() // it has only to notice that ctx has ended, and release whoever waits for it
		return
	}
	c.tasks.Go(guarded)
}

func (c *Cache) client(transport http.RoundTripper, collection apipath.Collection, accept string) *upstream.Client {
	return &upstream.Client{
		Transport: transport, Collection: collection, Accept: accept,
		Wildcard: c.isWildcard(collection), SilenceTimeout: c.tuning.SilenceTimeout,
	}
}

// consumerClient asks the cluster what the consumer asked, as the consumer.
func (c *Cache) consumerClient(r *Request) *upstream.Client {
	client := c.client(r.Consumer, r.Collection, r.Accept)
	client.Query = r.Selector.Values()
	if r.IncludeObject != "" {
		client.Query.Set("includeObject", string(r.IncludeObject))
	}
	return client
}

func (c *Cache) filter(r *Request) *store.Filter {
	f := &store.Filter{
		Namespace: r.Namespace, Name: r.Selector.Pinned(query.NameField),
		Selector: r.Selector, Bookmarks: r.Bookmarks, Connection: r.Connection,
	}
	if f.Namespace == "" {
		f.Namespace = r.Selector.Pinned(query.NamespaceField)
	}
	return f
}

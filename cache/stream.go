package cache

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/source"
)

var (
	// errMoved tells a cursor's watcher to go on elsewhere: in another stream, or with a watch of its own.
	errMoved = errors.New("the stream has stopped")
	// errGone ends watchers cleanly, so that their retry gets the cluster's own answer.
	errGone = errors.New("the resource is gone")
	// errRestart is an upstream watch that we ended in order to open another.
	errRestart = errors.New("the watch was restarted")
)

// stream is one upstream list-and-watch, which any number of consumers share.
type stream struct {
	cache    *Cache
	resource *resource
	key      streamKey
	client   *upstream.Client
	ctx      context.Context
	cancel   context.CancelFunc
	faults   *diagnosis.Latch

	holders atomic.Int64
	// used is when the stream was last held. wanted is signalled then.
	used   atomic.Pointer[time.Time]
	wanted chan struct{}
	// demanded is false for a cluster-wide stream that only a merge asked for. A refusal of that is no fault.
	demanded atomic.Bool

	checks  round.Group[*store.Store, uint64]
	fetches round.Group[fetchKey, *store.Snapshot]

	// Only run's goroutine uses these.
	position *upstream.Position
	retry    backoff.Backoff
	// tryWatchFirst is set after a watch was refused, so that no list is made in vain.
	tryWatchFirst bool

	mu sync.Mutex
	// store is nil until a list has succeeded, and after a reset or a refusal.
	store *store.Store
	// answered is closed once there is a store, or a failure to get one.
	answered chan struct{}
	loaded   loaded
	// mustList says why the next attempt begins with a list, or is "".
	mustList string
	// endFeed ends the upstream watch, while one is open.
	endFeed  context.CancelCauseFunc
	contact  contact
	versions versions
	catchUp  catchUp
	audits   audits
	counts   struct{ reconnects, lists, events uint64 }
}

func newStream(c *Cache, res *resource, collection apipath.Collection, key streamKey) *stream {
	collection.Namespace = key.namespace
	log := c.opts.Log.With().Stringer("resource", collection.GroupResource()).Str("namespace", key.namespace).Logger()
	s := &stream{
		cache: c, resource: res, key: key,
		client:   c.client(c.opts.Own, collection, key.format.Accept()),
		faults:   diagnosis.NewLatch(log),
		wanted:   make(chan struct{}, 1),
		retry:    backoff.Backoff{Max: c.tuning.MaxBackoff},
		answered: make(chan struct{}),
		mustList: "start",
	}
	if key.wholeObjects {
		s.client.Query = url.Values{"includeObject": {string(metav1.IncludeObject)}}
	}
	s.ctx, s.cancel = context.WithCancel(c.ctx)
	s.checks.Go, s.fetches.Go = c.spawn, c.spawn
	s.touch()
	return s
}

// run is the life of a stream: make sure of the state, follow its changes, and get over whatever ends that.
func (s *stream) run() {
	defer s.cache.retire(s, errMoved)
	for s.ctx.Err() == nil {
		verb, err := "watch", s.tryWatch()
		if err == nil {
			verb, err = "list", s.synchronize()
		}
		if err == nil {
			verb, err = "watch", s.follow()
		}
		if s.ctx.Err() == nil {
			s.getOver(verb, err)
		}
	}
}

// confine runs a task beside run. If it panics, the stream ends as it does when run panics.
func (s *stream) confine(task func()) {
	s.cache.spawn(func() {
		finished := false
		defer func() {
			if !finished {
				s.cache.retire(s, errMoved)
			}
		}()
		task()
		finished = true
	})
}

func (s *stream) tryWatch() error {
	if !s.tryWatchFirst {
		return nil
	}
	feed, err := s.client.Watch(s.ctx, upstream.At("1"), 0) // long expired, so the server prepares no events
	if err == nil {
		feed.Close()
	}
	if s.tryWatchFirst = err != nil && kubeclient.Code(err) != http.StatusGone; s.tryWatchFirst {
		return err
	}
	return nil
}

// synchronize makes sure that the store is one to resume from, and lists if it isn't.
func (s *stream) synchronize() error {
	if err := s.vetReadiness(); err != nil {
		return err
	}
	s.mu.Lock()
	st, trusted := s.store, s.mustList != "" || s.catchUp.wanted
	s.mu.Unlock()
	if !trusted {
		if _, err := s.check(st); err != nil {
			return err
		}
	}
	s.mu.Lock()
	cause := s.mustList
	s.mu.Unlock()
	if cause == "" {
		return nil
	}
	return s.load(cause)
}

// follow applies the events of one upstream watch, until it ends.
func (s *stream) follow() error {
	ctx, cancel := context.WithCancelCause(s.ctx)
	defer cancel(nil)
	st, timeout := s.beginFeed(cancel)
	defer s.finishFeed()
	if st == nil {
		return errRestart
	}

	s.cache.opts.Metrics.UpstreamWatches.WithLabelValues(s.cache.opts.Cluster, "shared").Inc()
	feed, err := s.client.Watch(ctx, s.position, timeout)
	if err == nil {
		defer feed.Close()
		err = s.apply(st, feed)
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

func (s *stream) apply(st *store.Store, feed *upstream.Feed) error {
	s.noteAccepted()
	settling := time.AfterFunc(upstream.Settled, func() { s.noteSettled(feed.Opened) })
	defer func() {
		if !settling.Stop() {
			s.retry.Reset()
		}
	}()
	for {
		event, err := feed.Next()
		if err != nil {
			return err
		}
		if event.Object.Type().Format != s.key.format {
			return Miss(source.UnknownFormat)
		}
		if event.Type == watch.Bookmark {
			if err := s.vetBookmark(st); err != nil {
				return err
			}
		}
		if err := st.Apply(event); err != nil {
			return s.reset(st, err)
		}
		s.noteEvent(event)
		s.cache.opts.Budget.relieve()
	}
}

// beginFeed returns the store to write and the watch's timeout, or nil if a list has to come first.
func (s *stream) beginFeed(cancel context.CancelCauseFunc) (*store.Store, time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mustList != "" {
		return nil, 0
	}
	s.endFeed = cancel
	if s.catchUp.begin() {
		return s.store, upstream.BookmarkTimeout
	}
	return s.store, upstream.LongTimeout()
}

func (s *stream) finishFeed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endFeed, s.catchUp.pending = nil, false
}

func (s *stream) restartLocked() {
	if s.endFeed != nil {
		s.endFeed(errRestart)
	}
}

func (s *stream) relistLocked(cause string) {
	s.mustList = cause
	s.restartLocked()
}

// dropStoreLocked ends the store's cursors with cause, once they have read its log.
func (s *stream) dropStoreLocked(cause error, relistCause string) {
	if s.store != nil {
		s.store.End(cause)
		s.store = nil
	}
	s.relistLocked(relistCause)
}

func (s *stream) end(cause error) {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropStoreLocked(cause, "end")
	s.answerLocked()
}

func (s *stream) answerLocked() {
	select {
	case <-s.answered:
	default:
		close(s.answered)
	}
}

// awaitAnswer waits until the stream has loaded or failed to. It reports false if it failed.
func (s *stream) awaitAnswer(ctx context.Context) bool {
	s.mu.Lock()
	answered := s.answered
	s.mu.Unlock()
	select {
	case <-answered:
	case <-ctx.Done():
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A stream that was retired as it loaded is not worth a second wait.
	return s.store != nil || s.ctx.Err() != nil
}

func (s *stream) touch() {
	s.used.Store(new(time.Now()))
	select {
	case s.wanted <- struct{}{}:
	default:
	}
}

func (s *stream) release() {
	s.used.Store(new(time.Now()))
	s.holders.Add(-1)
}

func (s *stream) isExpired(now time.Time) bool {
	if s.holders.Load() > 0 {
		return false
	}
	idle := now.Sub(*s.used.Load())
	if idle > briefly && (s.hasFailed() || s.key.namespace != "" && s.stats().Objects == 0) {
		return true // which is all that a made-up namespace gets
	}
	return idle > s.cache.tuning.IdleTimeout
}

func (s *stream) stats() store.Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		return store.Stats{}
	}
	return s.store.Stats()
}

// canMergeInto reports whether the cluster-wide stream can take over the watchers of this one.
func (s *stream) canMergeInto(wide *stream) bool {
	target, err := wide.view()
	if err != nil || target.outOfContact {
		return false
	}
	own, err := s.view()
	if err != nil || s.holders.Load() == 0 || target.store.Covers(own.store.Head()) {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.catchUp.triedForMerge {
		s.catchUp.triedForMerge = true
		s.drawBookmarkLocked()
	}
	return false
}

// tend applies the limits that depend on time alone.
func (s *stream) tend(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		return
	}
	s.store.Trim(s.cache.tuning.HistoryBytes)
	if s.isStaleLocked(now) {
		s.store.Interrupt(staleError(now.Sub(s.contact.lost), s.contact.fault))
	}
	s.startAuditLocked(now)
}

package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// feed is where a watcher's events come from at present.
type feed interface {
	// read adds events to an empty batch, or returns the feed to go on with, or an error.
	read(batch *wire.Batch) (next feed, err error)
	// farewell returns the bookmark that the consumer can resume from, if there is one,
	// or the error that it must be told in place of a clean end.
	farewell() (*wire.Object, error)
	close()
}

// Watcher is one consumer's watch. It moves between a shared stream and
// a watch of its own as it must, and its consumer notices nothing.
type Watcher struct {
	Encoding wire.Encoding
	Warnings []string

	cache   *Cache
	ctx     context.Context
	request *Request
	filter  *store.Filter
	feed    feed
	batch   wire.Batch

	// stream is held while the watcher reads it or hopes to. It is chosen again no sooner than rechoose.
	stream    *stream
	rechoose  time.Time
	shareable bool
	standing  atomic.Pointer[standing]
}

// standing is what other goroutines may know of a watcher.
type standing struct {
	reason source.Reason
	// cursor is nil on a dedicated watch.
	cursor *store.Cursor
}

// Watch opens a watch, which lasts until ctx ends. The error is a Miss, or what kept the cluster from answering.
func (c *Cache) Watch(ctx context.Context, r *Request) (*Watcher, error) {
	w := &Watcher{cache: c, ctx: ctx, request: r, filter: c.filter(r), shareable: r.Unshared == ""}
	err := error(Miss(r.Unshared))
	if w.shareable {
		w.feed, err = w.openShared()
	}
	if miss, ok := errors.AsType[Miss](err); ok {
		w.standing.Store(&standing{reason: source.Reason(miss)})
		if r.Unshared == source.Polled {
			w.feed, err = w.openPolled()
		} else {
			w.feed, err = w.openDedicated(miss)
		}
	}
	if err != nil {
		w.releaseStream()
		return nil, err
	}
	return w, nil
}

// Next waits for events. The caller resets the batch once it has sent them.
func (w *Watcher) Next() (*wire.Batch, error) {
	for w.batch.Len() == 0 {
		next, err := w.feed.read(&w.batch)
		if err != nil {
			return nil, err
		}
		if next != nil {
			w.feed.close()
			w.feed = next
		}
	}
	return &w.batch, nil
}

// Last returns what the consumer is to be sent when the watch ends for the given cause, which may be
// nothing: an ERROR for an *apierrors.StatusError, and otherwise a bookmark if it takes them.
func (w *Watcher) Last(cause error) *wire.Batch {
	// A bookmark would pass over events that were read and never sent.
	caughtUp := w.batch.Len() == 0
	w.batch.Reset()
	bookmark, problem := w.feed.farewell()
	if status, ok := errors.AsType[*apierrors.StatusError](errors.Join(cause, problem)); ok {
		w.batch.AddError(w.Encoding, status.ErrStatus)
	} else if bookmark != nil && caughtUp && w.request.Bookmarks && !errors.Is(cause, io.EOF) {
		w.batch.Add(watch.Bookmark, bookmark, time.Time{})
	}
	return &w.batch
}

// Close frees what the watcher holds.
func (w *Watcher) Close() {
	w.feed.close()
	w.batch.Reset()
	w.releaseStream()
}

func (w *Watcher) releaseStream() {
	if w.stream != nil {
		w.stream.release()
		w.stream = nil
	}
}

// Source says where the events come from at present, and why. Any goroutine may ask.
func (w *Watcher) Source() (source.Source, source.Reason) {
	now := w.standing.Load()
	if now.reason == source.Shared || now.reason == source.OldData {
		return source.Cache, now.reason
	}
	return source.Dedicated, now.reason
}

// Lag is how far the consumer is behind its stream. Any goroutine may ask.
func (w *Watcher) Lag() (events int, age time.Duration) {
	if cursor := w.standing.Load().cursor; cursor != nil {
		return cursor.Lag()
	}
	return 0, 0
}

func expired(format string, args ...any) error {
	return apierrors.NewResourceExpired(fmt.Sprintf(format, args...))
}

func aheadOfCluster(version, current uint64) error {
	return expired("resource version %d is ahead of the cluster's, %d, as after a restore: list again", version, current)
}

// endedFeed is a watch that is over before it began. The API server too says so in an event, and not in the status.
type endedFeed struct{ err error }

func (f endedFeed) read(*wire.Batch) (feed, error) { return nil, f.err }
func (endedFeed) farewell() (*wire.Object, error)  { return nil, nil }
func (endedFeed) close()                           {}

// stateFeed sends the objects that exist, and then hands over to the feed of their changes.
type stateFeed struct {
	ctx     context.Context
	objects []*wire.Object
	arrived time.Time
	// more, which may be nil, returns the next page, or io.EOF. Pages come in key order, not in version order.
	more    func() ([]*wire.Object, error)
	closing *wire.Object
	then    feed
}

func (w *Watcher) newStateFeed(t *wire.Type, resourceVersion string, objects []*wire.Object, then feed) *stateFeed {
	f := &stateFeed{ctx: w.ctx, objects: objects, arrived: time.Now(), then: then}
	if w.request.Bookmarks {
		f.closing = t.Bookmark(resourceVersion, true)
	}
	return f
}

func (f *stateFeed) read(batch *wire.Batch) (feed, error) {
	for len(f.objects) == 0 && f.more != nil {
		var err error
		if f.objects, err = f.more(); errors.Is(err, io.EOF) {
			f.more = nil
		} else if err != nil {
			return nil, errPartialState
		}
		f.arrived = time.Now()
	}
	if len(f.objects) == 0 && f.closing == nil {
		next := f.then
		f.then = nil
		return next, nil
	}
	if f.ctx.Err() != nil {
		return nil, context.Cause(f.ctx)
	}
	for ; len(f.objects) > 0 && !batch.Full(); f.objects = f.objects[1:] {
		batch.Add(watch.Added, f.objects[0], f.arrived)
	}
	if len(f.objects) == 0 && f.more == nil && f.closing != nil {
		batch.Add(watch.Bookmark, f.closing, f.arrived)
		f.closing = nil
	}
	return nil, nil
}

var errPartialState = expired("the watch ended before its initial events were known to be over, and can't be resumed: list again")

func (f *stateFeed) farewell() (*wire.Object, error) {
	if f.more != nil {
		return nil, errPartialState
	}
	return nil, nil
}

func (f *stateFeed) close() {
	if f.then != nil {
		f.then.close()
	}
}

package watcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// feed is where a watcher's events come from at present. It is given what it needs, and holds no watcher.
type feed interface {
	// read adds events to an empty batch, or returns the feed to go on with, or an error.
	// It may do none of those, and is then called again.
	read(ctx context.Context, batch *wire.Batch) (next feed, err error)
	// finalBookmark returns the bookmark that the consumer can resume from, if there is one,
	// or the error that it must be told in place of a clean end.
	finalBookmark() (*wire.Object, error)
	close()
}

func expired(format string, args ...any) error {
	return apierrors.NewResourceExpired(fmt.Sprintf(format, args...))
}

func aheadOfCluster(version, current uint64) error {
	return expired("resource version %d is ahead of the cluster's, %d, as after a restore: list again", version, current)
}

var errPartialState = expired(
	"the watch ended before its initial events were known to be over, and can't be resumed: list again")

// bookmarkAt returns nil for a position that a version alone can't express.
func bookmarkAt(t *wire.Type, position *kube.Position) *wire.Object {
	if t == nil || !position.Whole() {
		return nil
	}
	return t.Bookmark(position.ResourceVersion(), false)
}

func reduceToMetadata(batch *wire.Batch) {
	events := batch.Events()
	for i := range events {
		events[i].Object = events[i].Object.MetadataOnly()
	}
}

// endedFeed is a watch that is over before it began. The API server too says so in an event, and not in the status.
type endedFeed struct{ err error }

func (f endedFeed) read(context.Context, *wire.Batch) (feed, error) { return nil, f.err }
func (endedFeed) finalBookmark() (*wire.Object, error)              { return nil, nil }
func (endedFeed) close()                                            {}

var errBeforeHistory = source.Miss(source.BeforeHistory)

// missedFeed is where a watch leaves the streams.
type missedFeed struct {
	at  read.Position
	why source.Miss
}

func (f missedFeed) read(context.Context, *wire.Batch) (feed, error) { return nil, f.why }
func (f missedFeed) handOff() read.Position                          { return f.at }
func (f missedFeed) finalBookmark() (*wire.Object, error)            { return bookmarkAt(f.at.Type, f.at.At), nil }
func (missedFeed) close()                                            {}

// stateFeed sends the objects that exist, and then hands over to the feed of their changes.
type stateFeed struct {
	objects []*wire.Object
	arrived time.Time
	// shared is set if the objects came on the proxy's credential.
	shared bool
	// metadataOnly is set if the objects must be reduced to that.
	metadataOnly bool
	// more, which may be nil, returns the next objects, the last with io.EOF.
	more func() ([]*wire.Object, error)
	// inKeyOrder is set if the objects are not in version order, so that none of them can be resumed from.
	inKeyOrder bool
	// closing, for a consumer that takes bookmarks, is the list whose version ends the initial events.
	closing *wire.List
	then    feed
	// release, which may be nil, frees what the objects came from, and ends the consumer's turn.
	release func()
}

func newStateFeed(state *wire.List, bookmarks bool, then feed) *stateFeed {
	f := &stateFeed{objects: state.Items, arrived: time.Now(), then: then}
	if bookmarks {
		f.closing = state
	}
	return f
}

func (f *stateFeed) read(ctx context.Context, batch *wire.Batch) (feed, error) {
	if err := f.refill(); err != nil {
		return nil, err
	}
	if len(f.objects) == 0 && f.closing == nil {
		next := f.then
		f.then = nil
		return next, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	batch.Shared, batch.Initial = f.shared, true
	run := wire.RunLength(f.objects)
	for _, o := range f.objects[:run] {
		batch.Add(watch.Added, o, f.arrived)
	}
	f.objects = f.objects[run:]
	if len(f.objects) == 0 && f.more == nil && f.closing != nil {
		batch.Add(watch.Bookmark, f.closing.Type.Bookmark(f.closing.ResourceVersion, true), f.arrived)
		f.closing = nil
	}
	if f.metadataOnly {
		reduceToMetadata(batch)
	}
	return nil, nil
}

func (f *stateFeed) refill() error {
	for len(f.objects) == 0 && f.more != nil {
		page, err := f.more()
		if errors.Is(err, io.EOF) {
			f.more = nil
		} else if err != nil {
			return errPartialState
		}
		f.objects, f.arrived = page, time.Now()
	}
	return nil
}

func (f *stateFeed) finalBookmark() (*wire.Object, error) {
	if f.inKeyOrder {
		return nil, errPartialState
	}
	return nil, nil
}

func (f *stateFeed) close() {
	if f.release != nil {
		f.release()
	}
	if f.then != nil {
		f.then.close()
	}
}

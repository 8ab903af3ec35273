package watcher

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// cursorFeed reads a stream's log, or that of a replay on the way to it.
type cursorFeed struct {
	cluster *stream.Cluster
	stream  *stream.Stream
	store   *store.Store
	cursor  *store.Cursor
	// trust is the store's: see stream.View.
	trust context.Context
	// metadataOnly is set if the stream's objects must be reduced to that.
	metadataOnly bool
	// permission ends when the watcher must leave the stream.
	permission context.Context
	// reading ends with the permission, or with a source.Miss when the stream fails and a dedicated watch would work.
	reading context.Context
	release func()
	// unproven is set while the cursor's version may be one that the cluster never had, or no longer has.
	// The cluster is then asked every askInterval, until it answers.
	unproven    bool
	askInterval time.Duration
	// isAhead is set until the stream has been told that it has yet to reach the cursor.
	isAhead bool
	// resume returns the feed that goes on from a position.
	resume func(context.Context, *wire.Type, *kube.Position) feed
	// miss returns the feed that leaves the streams at a position.
	miss func(*wire.Type, *kube.Position, source.Miss) feed
}

var errAskAgain = errors.New("it is time to ask for the cluster's version again")

func (f *cursorFeed) read(ctx context.Context, batch *wire.Batch) (feed, error) {
	reading := f.reading
	if f.unproven && f.cursor.Version() > f.store.Head() {
		current, err := f.stream.CurrentVersion(reading, f.store)
		if err == nil {
			err = f.cluster.CheckLag(current, f.cursor.Version())
		}
		if err == nil && current < f.cursor.Version() {
			return nil, aheadOfCluster(f.cursor.Version(), current)
		}
		f.unproven = err != nil
		if f.unproven {
			var cancel context.CancelFunc
			reading, cancel = context.WithTimeoutCause(reading, f.askInterval, errAskAgain)
			defer cancel()
		}
	}

	if f.isAhead && !f.unproven {
		f.isAhead = false
		f.stream.Reach(f.store, f.cursor.Version())
	}

	err := f.cursor.Read(reading, batch)
	switch why, stranded := errors.AsType[source.Miss](err); {
	case err == nil:
		batch.Shared = true
		if f.metadataOnly {
			reduceToMetadata(batch)
		}
		return nil, nil
	case errors.Is(err, errAskAgain):
		return nil, nil
	case stranded:
		return f.miss(f.typ(), f.position(), why), nil
	case errors.Is(err, stream.ErrMoved), errors.Is(err, store.ErrNotCovered), errors.Is(err, read.ErrUnshared):
		return f.resume(ctx, f.typ(), f.position()), nil
	case errors.Is(err, stream.ErrGone):
		return nil, io.EOF
	case errors.Is(err, store.ErrFellBehind):
		return nil, errors.Join(expired("too old resource version: %d: %v", f.cursor.Version(), err), read.ErrFellBehind)
	default:
		return nil, err
	}
}

func (f *cursorFeed) typ() *wire.Type {
	if f.metadataOnly {
		return f.store.Type().MetadataOnly()
	}
	return f.store.Type()
}

func (f *cursorFeed) position() *kube.Position {
	version, midway := f.cursor.Place()
	return kube.At(wire.FormatVersion(version), midway...)
}

func (f *cursorFeed) finalBookmark() (*wire.Object, error) {
	return bookmarkAt(f.typ(), f.position()), nil
}

func (f *cursorFeed) close() {
	f.release()
	f.cursor.Close()
}

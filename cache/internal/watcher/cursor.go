package watcher

import (
	"context"
	"errors"
	"io"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/backoff"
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
	// release, which may be nil, takes the watcher off the stream's standby list.
	release func()
	// isNew is set until the first read, and stopAsking is nil unless that began to verify the cursor's version.
	isNew      bool
	stopAsking context.CancelFunc
	// resume returns the feed that goes on from a position.
	resume func(context.Context, *wire.Type, *kube.Position) feed
	// miss returns the feed that leaves the streams at a position.
	miss func(*wire.Type, *kube.Position, source.Miss) feed
}

func (f *cursorFeed) read(ctx context.Context, batch *wire.Batch) (feed, error) {
	if f.isNew {
		f.begin(ctx)
	}
	err := f.cursor.Read(ctx, batch)
	switch why, stranded := errors.AsType[source.Miss](err); {
	case err == nil:
		batch.Shared = true
		if f.metadataOnly {
			reduceToMetadata(batch)
		}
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

// begin sees to a cursor that is ahead of its store, which would otherwise wait in silence.
func (f *cursorFeed) begin(ctx context.Context) {
	f.isNew = false
	switch version := f.cursor.Version(); {
	case !f.cursor.IsAhead():
	case version > f.stream.View().KnownVersion():
		ctx, f.stopAsking = context.WithCancel(ctx)
		f.stream.Go(func() { f.verify(ctx, version) })
	default:
		f.stream.Reach(f.store, version)
	}
}

// verify asks the cluster, until it answers, about a version that it may never have had, or no longer has.
func (f *cursorFeed) verify(ctx context.Context, version uint64) {
	for f.cursor.IsAhead() {
		current, err := f.stream.CurrentVersion(ctx, f.store)
		switch {
		case err != nil || f.cluster.CheckLag(current, version) != nil:
			if !backoff.Sleep(ctx, f.cluster.Tuning.MaxBackoff) {
				return
			}
		case current < version:
			f.cursor.Interrupt(aheadOfCluster(version, current))
			return
		default:
			f.stream.Reach(f.store, version)
			return
		}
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
	if f.release != nil {
		f.release()
	}
	if f.stopAsking != nil {
		f.stopAsking()
	}
	f.cursor.Close()
}

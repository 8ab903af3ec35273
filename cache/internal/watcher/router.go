package watcher

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// standing is what other goroutines may know of a watcher.
type standing struct {
	reason source.Reason
	// cursor is nil on a dedicated watch.
	cursor *store.Cursor
}

// router picks the feed that goes on from a position: a stream's log, a replay, or a dedicated watch.
type router struct {
	*Config
	holder
	request    *registry.Request
	permission *permission
	standing   atomic.Pointer[standing]
	encoding   wire.Encoding
}

// resume goes on from a position that the cluster has given: on a stream if it can, and else on a watch of its own.
func (rt *router) resume(ctx context.Context, t *wire.Type, position *kube.Position) feed {
	rt.followSuccession()
	shared, err := rt.resumeShared(ctx, position)
	if err == nil {
		return shared
	}
	miss, _ := errors.AsType[source.Miss](err)
	return rt.dedicate(t, position, miss)
}

func (rt *router) dedicate(t *wire.Type, position *kube.Position, why source.Miss) feed {
	dedicated := rt.newDedicatedFeed(position, why)
	dedicated.typ = t
	return dedicated
}

func (rt *router) resumeShared(ctx context.Context, position *kube.Position) (feed, error) {
	if err := rt.checkShareable(position); err != nil {
		return nil, err
	}
	if err := rt.chooseLoaded(ctx, rt.requestAt(position)); err != nil {
		return nil, err
	}
	v, filter, err := rt.liveView(ctx)
	if err != nil {
		return nil, err
	}
	return rt.follow(ctx, v, filter, wire.ParseVersion(position.ResourceVersion()))
}

// join is resume for a dedicated watch, which waits for nothing. It returns nil if no live stream covers the position.
func (rt *router) join(ctx context.Context, t *wire.Type, position *kube.Position) feed {
	if rt.latest() != nil {
		return rt.resume(ctx, t, position) // for the timers too
	}
	if rt.checkShareable(position) != nil {
		return nil
	}
	rt.refresh(ctx, rt.requestAt(position))
	version := wire.ParseVersion(position.ResourceVersion())
	if rt.stream == nil || !rt.stream.View().Covers(version) {
		return nil
	}
	v, filter, err := rt.liveView(ctx)
	if err != nil || v.IsFailing() {
		return nil
	}
	if cursor := v.Store.Resume(filter, version); cursor != nil {
		return rt.newCursorFeed(v, cursor)
	}
	return nil
}

// follow returns the feed of a view's changes after a version, or the source.Miss for a watch of the consumer's own.
func (rt *router) follow(ctx context.Context, v stream.View, filter *store.Filter, version uint64) (feed, error) {
	if cursor := v.Store.Resume(filter, version); cursor != nil {
		return rt.newCursorFeed(v, cursor), nil
	}
	cursor, err := rt.stream.Replay(ctx, filter, version)
	if _, isMiss := errors.AsType[source.Miss](err); isMiss {
		return nil, err
	}
	if err != nil {
		return endedFeed{err}, nil
	}
	return rt.newReplayFeed(v, cursor), nil
}

// checkShareable returns the source.Miss that keeps the watcher from any stream at a position.
func (rt *router) checkShareable(position *kube.Position) error {
	_, withdrawn := rt.permission.current()
	switch why := cmp.Or(withdrawn, rt.unshareable); {
	case why != "":
		return source.Miss(why)
	case wire.ParseVersion(position.ResourceVersion()) == 0:
		return source.Miss(source.OpaqueVersion)
	case !position.Whole():
		return source.Miss(source.BeforeHistory)
	default:
		return nil
	}
}

// requestAt is the watch that the consumer would ask for if it came back at a position.
func (rt *router) requestAt(position *kube.Position) *registry.Request {
	r := *rt.request
	r.ResourceVersion, r.SendInitialEvents, r.RequestTimeout = position.ResourceVersion(), nil, 0
	return &r
}

// liveView returns a source.Miss unless the watcher can move to the stream that is held.
func (rt *router) liveView(ctx context.Context) (stream.View, *store.Filter, error) {
	v := rt.stream.View()
	switch {
	case rt.stream.Format().Encoding != rt.encoding:
		return v, nil, source.Miss(source.UnknownFormat)
	case !v.Live():
		return v, nil, cmp.Or[error](v.Err(), source.Miss(source.StreamDown))
	}
	filter, err := rt.filter(ctx, v, rt.request)
	return v, filter, err
}

// newCursorFeed reads the stream's own log, and has a lifeline in case the stream fails.
func (rt *router) newCursorFeed(v stream.View, cursor *store.Cursor) feed {
	f := rt.newReplayFeed(v, cursor)
	line := &lifeline{config: rt.Config, request: rt.request, cursor: cursor, began: cursor.Version()}
	line.reading, line.stop = context.WithCancelCause(f.permission)
	remove := rt.stream.Enlist(line)
	f.reading, f.release = line.reading, func() {
		remove()
		line.stop(nil)
	}
	return f
}

// newReplayFeed needs no lifeline, since a replay that fails sends its watchers away.
func (rt *router) newReplayFeed(v stream.View, cursor *store.Cursor) *cursorFeed {
	now := &standing{reason: source.Shared, cursor: cursor}
	if !v.Live() {
		now.reason = source.OldData
	}
	rt.standing.Store(now)
	permission, _ := rt.permission.current()
	return &cursorFeed{
		cluster: rt.Cluster, stream: rt.stream, store: v.Store, cursor: cursor, trust: v.Trust,
		resume: rt.resume, dedicate: rt.dedicate, permission: permission, reading: permission, release: func() {},
		unproven: cursor.Version() > rt.stream.View().KnownVersion(), askInterval: rt.Tuning.MaxBackoff,
		metadataOnly: registry.WantsLessThan(rt.stream, rt.request),
	}
}

func (rt *router) newDedicatedFeed(position *kube.Position, why source.Miss) *dedicatedFeed {
	rt.standing.Store(&standing{reason: source.Reason(why)})
	r, bridging := rt.request, why == source.Miss(source.BeforeHistory)
	return &dedicatedFeed{
		cluster: rt.Cluster, request: r, client: registry.ConsumerClient(rt.Server, r), sharing: rt, pace: rt.Pace,
		outage: newOutage(rt.Cluster, r.Collection), position: position, encoding: rt.encoding,
		bridging: bridging, proven: bridging,
	}
}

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
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// standing is what other goroutines may know of a shared watch.
type standing struct {
	reason source.Reason
	// cursor is nil until the initial state has been found.
	cursor *store.Cursor
}

// place is one watch's read.Reservation. It picks the feed that goes on from a position: a stream's log, or a replay.
type place struct {
	*Config
	holder
	request    *registry.Request
	permission *read.Permission
	standing   atomic.Pointer[standing]
	encoding   wire.Encoding
	// forgetStore, which may be nil, undoes rememberStore.
	forgetStore func() bool
}

// Reserve starts nothing.
func (c *Config) Reserve(r *registry.Request, permission *read.Permission) read.Reservation {
	p := &place{Config: c, request: r, permission: permission}
	p.holder = holder{streams: c.Streams, unshareable: c.whyNotShared(r)}
	return p
}

func (p *place) Open(ctx context.Context) (read.Part, error) {
	if p.unshareable != "" {
		return nil, source.Miss(p.unshareable)
	}
	opened, err := opener{p, registry.ReadOf(p.request)}.open(ctx)
	if err != nil {
		return nil, err
	}
	return p.chain(opened), nil
}

func (p *place) chain(opened opening) *chain {
	c := opened.chain()
	c.place = p
	return c
}

func (p *place) Close() {
	p.release()
	if p.forgetStore != nil {
		p.forgetStore()
	}
}

// rememberStore is for a watch that leaves a store. Its consumer still holds what that store gave,
// and so must list again if the cluster contradicts it later, as after a restore.
func (p *place) rememberStore(trust context.Context) {
	if p.forgetStore != nil {
		p.forgetStore()
	}
	p.forgetStore = context.AfterFunc(trust, func() { p.request.Caller.End(context.Cause(trust)) })
}

// resume goes on from a position that the cluster has given, on a stream if it can.
func (p *place) resume(ctx context.Context, t *wire.Type, position *kube.Position) feed {
	p.followSuccession()
	shared, err := p.resumeShared(ctx, position)
	if err == nil {
		return shared
	}
	miss, _ := errors.AsType[source.Miss](err)
	return p.miss(t, position, miss)
}

func (p *place) miss(t *wire.Type, position *kube.Position, why source.Miss) feed {
	// The cursor would keep its store in memory for as long as the watch is away.
	p.standing.Store(&standing{reason: source.Shared})
	p.permission.Guard(nil)
	at := read.Position{At: position, Type: t, Encoding: p.encoding, ListedAt: p.listedAt}
	return missedFeed{at, cmp.Or(why, source.Miss(source.StreamDown))}
}

func (p *place) resumeShared(ctx context.Context, position *kube.Position) (feed, error) {
	if err := p.checkShareable(position); err != nil {
		return nil, err
	}
	if err := p.chooseLoaded(ctx, p.requestAt(position)); err != nil {
		return nil, err
	}
	v, filter, err := p.liveView(ctx)
	if err != nil {
		return nil, err
	}
	return p.follow(ctx, v, filter, wire.ParseVersion(position.ResourceVersion()))
}

func (p *place) Join(ctx context.Context, at read.Position) (read.Part, error) {
	p.encoding, p.listedAt = at.Encoding, cmp.Or(at.ListedAt, p.listedAt)
	var joined feed
	if p.followSuccession() {
		var err error
		if joined, err = p.resumeShared(ctx, at.At); err != nil {
			miss, _ := errors.AsType[source.Miss](err)
			return nil, cmp.Or(miss, source.Miss(source.StreamDown))
		}
	} else if joined = p.joinLive(ctx, at.At); joined == nil {
		return nil, nil
	}
	return p.chain(opening{feed: joined, encoding: p.encoding}), nil
}

// joinLive waits for nothing. It returns nil if no live stream covers the position.
func (p *place) joinLive(ctx context.Context, position *kube.Position) feed {
	if p.checkShareable(position) != nil {
		return nil
	}
	p.refresh(ctx, p.requestAt(position))
	version := wire.ParseVersion(position.ResourceVersion())
	if p.stream == nil || !p.stream.View().Covers(version) {
		return nil
	}
	v, filter, err := p.liveView(ctx)
	if err != nil || v.IsFailing() {
		return nil
	}
	if cursor := v.Store.Resume(filter, version); cursor != nil {
		return p.newCursorFeed(v, cursor)
	}
	return nil
}

// follow returns the feed of a view's changes after a version, or the source.Miss for a watch of the consumer's own.
func (p *place) follow(ctx context.Context, v stream.View, filter *store.Filter, version uint64) (feed, error) {
	if cursor := v.Store.Resume(filter, version); cursor != nil {
		return p.newCursorFeed(v, cursor), nil
	}
	cursor, err := p.stream.Replay(ctx, filter, version)
	if _, isMiss := errors.AsType[source.Miss](err); isMiss {
		return nil, err
	}
	if err != nil {
		return endedFeed{err}, nil
	}
	return p.newReplayFeed(v, cursor), nil
}

// checkShareable returns the source.Miss that keeps the watcher from any stream at a position.
func (p *place) checkShareable(position *kube.Position) error {
	switch why := cmp.Or(p.permission.Withdrawn(), p.unshareable); {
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
func (p *place) requestAt(position *kube.Position) *registry.Request {
	r := *p.request
	r.ResourceVersion, r.SendInitialEvents, r.RequestTimeout = position.ResourceVersion(), nil, 0
	return &r
}

// liveView returns a source.Miss unless the watcher can move to the stream that is held.
func (p *place) liveView(ctx context.Context) (stream.View, *store.Filter, error) {
	v := p.stream.View()
	switch {
	case p.stream.Format().Encoding != p.encoding:
		return v, nil, source.Miss(source.UnknownFormat)
	case !v.Live():
		return v, nil, cmp.Or[error](v.Err(), source.Miss(source.StreamDown))
	}
	filter, err := p.filter(ctx, v, p.request)
	return v, filter, err
}

// newCursorFeed reads the stream's own log, and has a standby in case the stream fails.
func (p *place) newCursorFeed(v stream.View, cursor *store.Cursor) feed {
	f := p.newReplayFeed(v, cursor)
	f.release = p.stream.Enlist(&standby{config: p.Config, request: p.request, cursor: cursor, began: cursor.Version()})
	return f
}

// newReplayFeed needs no standby, since a replay that fails sends its watchers away.
func (p *place) newReplayFeed(v stream.View, cursor *store.Cursor) *cursorFeed {
	now := &standing{reason: source.Shared, cursor: cursor}
	if !v.Live() {
		now.reason = source.OldData
	}
	p.standing.Store(now)
	p.permission.Guard(cursor)
	return &cursorFeed{
		cluster: p.Cluster, stream: p.stream, store: v.Store, cursor: cursor, trust: v.Trust, isNew: true,
		resume: p.resume, miss: p.miss, metadataOnly: registry.WantsLessThan(p.stream, p.request),
	}
}

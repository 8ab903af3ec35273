package watcher

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/poll"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// rechoosePause spaces out a dedicated watch's attempts to find a stream.
const rechoosePause = 2 * time.Second

// Config is what the watchers of one cluster have in common.
type Config struct {
	*stream.Cluster
	Server       upstream.Server
	Streams      *registry.Registry
	Baselines    *poll.Baselines
	PollInterval time.Duration
}

// standing is what other goroutines may know of a watcher.
type standing struct {
	reason source.Reason
	// cursor is nil on a dedicated watch.
	cursor *store.Cursor
}

// router picks a watcher's feeds: the first from its request, and each later one from a position.
type router struct {
	*Config
	request    *registry.Request
	filter     *store.Filter
	permission *permission
	standing   atomic.Pointer[standing]
	encoding   wire.Encoding

	// stream is held while the watcher reads it or hopes to. It is chosen again no sooner than rechoose.
	stream   *stream.Stream
	rechoose time.Time
	// unshareable is set once no stream will ever serve the request.
	unshareable bool
}

// open prefers a shared stream, and falls back on the consumer's own credential.
func (rt *router) open(ctx context.Context) (opened opening, err error) {
	r := rt.request
	err = source.Miss(r.Unshared)
	rt.unshareable = r.Unshared != ""
	if !rt.unshareable {
		opened, err = rt.openShared(ctx)
	}
	if miss, ok := errors.AsType[source.Miss](err); ok {
		opened, err = rt.openOwn(ctx, miss)
		rt.filter.ListedAt = opened.listedAt
	}
	rt.encoding = opened.encoding
	return opened, err
}

func (rt *router) openOwn(ctx context.Context, why source.Miss) (opening, error) {
	r := rt.request
	if r.Unshared != source.Polled {
		return rt.newDedicatedFeed(upstream.At(r.ResourceVersion), why).open(ctx, why)
	}
	rt.standing.Store(&standing{reason: source.Polled})
	polled := &pollFeed{
		client: registry.ConsumerClient(rt.Server, r), interval: rt.PollInterval,
		baselines: rt.Baselines, question: PollQuestion(r), outage: newOutage(rt.Cluster, r.Collection),
	}
	return polled.open(ctx, r)
}

// openShared starts on a stream, or returns the source.Miss that says why the watcher needs a watch of its own.
func (rt *router) openShared(ctx context.Context) (opening, error) {
	r, arrived := rt.request, time.Now()
	if err := rt.choose(ctx, rt.Streams.HoldLoaded); err != nil {
		return opening{}, err
	}
	rt.encoding = rt.stream.Format().Encoding
	rt.standing.Store(&standing{reason: source.Shared})
	v, version := rt.stream.View(), wire.ParseVersion(r.ResourceVersion)
	if r.HasVersion() && !r.WantsState() {
		if err := v.CheckResume(version); err != nil {
			return opening{feed: endedFeed{err}, encoding: rt.encoding}, nil
		}
	}
	if err := v.Err(); err != nil {
		return opening{}, err
	}

	switch {
	case r.WantsState():
		return rt.openWithState(ctx, v, arrived)
	case r.ResourceVersion == "0":
		version = v.Store.Head()
	case r.ResourceVersion == "":
		var err error
		version, err = rt.stream.CurrentVersion(ctx, v.Store)
		if err != nil {
			return opening{}, err
		}
	}
	cursor := v.Store.Resume(rt.filter, version)
	if cursor == nil {
		return opening{}, source.Miss(source.BeforeHistory)
	}
	return opening{feed: rt.newCursorFeed(v, cursor), encoding: rt.encoding, warnings: v.Warnings()}, nil
}

// openWithState sends the state, at least as new as the request's version, and then its changes.
func (rt *router) openWithState(ctx context.Context, v stream.View, arrived time.Time) (opening, error) {
	r, version := rt.request, wire.ParseVersion(rt.request.ResourceVersion)
	var err error
	switch {
	case rt.stream.Format().Shape == wire.Table:
		err = source.Miss(source.NotCurrent) // our rows have the Age of their last change
	case r.ResourceVersion == "0", r.HasVersion() && v.Live() && v.Store.Head() >= version:
	default:
		err = rt.stream.AwaitCurrent(ctx, v, stream.Read{Filter: rt.filter, Limit: r.Limit, Arrived: arrived})
		if err == nil {
			v = v.Confirmed()
		}
	}

	var snapshot *store.Snapshot
	var changes feed
	if err == nil {
		snapshot, changes, err = rt.beginFromStore(v)
	}
	if errors.Is(err, source.Miss(source.NotCurrent)) {
		snapshot, changes, err = rt.beginFromList(ctx)
	}
	if err != nil {
		return opening{}, err
	}
	opened := opening{encoding: rt.encoding, warnings: v.Warnings()}
	if snapshot.Version < version {
		changes.close()
		opened.feed = endedFeed{aheadOfCluster(version, snapshot.Version)}
		return opened, nil
	}
	list := &wire.List{Type: snapshot.Type, ResourceVersion: wire.FormatVersion(snapshot.Version), Items: snapshot.Objects}
	state := newStateFeed(list, r.Bookmarks, changes)
	state.arrived, state.shared = snapshot.Arrived, true
	opened.feed = state
	return opened, nil
}

func (rt *router) beginFromStore(v stream.View) (*store.Snapshot, feed, error) {
	snapshot, cursor := v.Store.Begin(rt.filter)
	if cursor == nil {
		return nil, nil, source.Miss(source.StreamDown)
	}
	if snapshot.Midway {
		cursor.Close()
		return nil, nil, source.Miss(source.NotCurrent)
	}
	store.SortByVersion(snapshot.Objects)
	return snapshot, rt.newCursorFeed(v, cursor), nil
}

func (rt *router) beginFromList(ctx context.Context) (*store.Snapshot, feed, error) {
	snapshot, err := rt.stream.Fetch(ctx, rt.request.Namespace, rt.filter)
	if err != nil {
		return nil, nil, source.Miss(source.StreamDown)
	}
	rt.filter.ListedAt = snapshot.Version
	return snapshot, rt.resume(ctx, snapshot.Type, upstream.At(wire.FormatVersion(snapshot.Version))), nil
}

// choose holds the stream that suits the request now, in place of any other.
func (rt *router) choose(ctx context.Context, hold func(context.Context, *registry.Request) (*stream.Stream, error)) error {
	s, err := hold(ctx, rt.request)
	rt.release()
	rt.stream, rt.rechoose = s, time.Now().Add(rechoosePause)
	switch miss, _ := errors.AsType[source.Miss](err); source.Reason(miss) {
	case source.Aggregated, source.Unwatchable, source.FieldSelector, source.UnknownFormat:
		rt.unshareable = true
	}
	return err
}

func (rt *router) release() {
	if rt.stream != nil {
		rt.stream.Release()
		rt.stream = nil
	}
}

// join returns a cursor's feed from a position that the cluster has given, or nil if no live stream covers it.
func (rt *router) join(ctx context.Context, position *upstream.Position) feed {
	version := wire.ParseVersion(position.ResourceVersion())
	if _, withdrawn := rt.permission.current(); rt.unshareable || withdrawn != "" || version == 0 || !position.Whole() {
		return nil
	}
	if (rt.stream == nil || !rt.stream.View().Live()) && !time.Now().Before(rt.rechoose) {
		_ = rt.choose(ctx, rt.Streams.Hold) // without a stream the watch stays dedicated
	}
	if rt.stream == nil || rt.stream.Format().Encoding != rt.encoding {
		return nil
	}
	v := rt.stream.View()
	if !v.Live() {
		return nil
	}
	cursor := v.Store.Resume(rt.filter, version)
	if cursor == nil {
		return nil
	}
	return rt.newCursorFeed(v, cursor)
}

// resume goes on from a position that the cluster has given: on a stream if it can, and else on a watch of its own.
func (rt *router) resume(ctx context.Context, t *wire.Type, position *upstream.Position) feed {
	rt.rechoose = time.Time{}
	if joined := rt.join(ctx, position); joined != nil {
		return joined
	}
	dedicated := rt.newDedicatedFeed(position, rt.whyDedicated())
	dedicated.typ = t
	return dedicated
}

func (rt *router) whyDedicated() source.Miss {
	if _, withdrawn := rt.permission.current(); withdrawn != "" {
		return source.Miss(withdrawn)
	}
	if rt.stream == nil {
		return source.Miss(source.StreamDown)
	}
	switch v := rt.stream.View(); {
	case v.Unshared != "":
		return source.Miss(v.Unshared)
	case v.Live():
		return source.Miss(source.BeforeHistory)
	default:
		return source.Miss(source.StreamDown)
	}
}

func (rt *router) noteExpired(version uint64) {
	if rt.stream != nil {
		rt.stream.NoteExpired(version)
	}
}

func (rt *router) newCursorFeed(v stream.View, cursor *store.Cursor) feed {
	now := &standing{reason: source.Shared, cursor: cursor}
	if !v.Live() {
		now.reason = source.OldData
	}
	rt.standing.Store(now)
	permission, _ := rt.permission.current()
	return &cursorFeed{
		stream: rt.stream, store: v.Store, cursor: cursor, permission: permission, resume: rt.resume,
		unproven: cursor.Version() > rt.stream.View().KnownVersion(), askInterval: rt.Tuning.MaxBackoff,
	}
}

func (rt *router) newDedicatedFeed(position *upstream.Position, why source.Miss) *dedicatedFeed {
	rt.standing.Store(&standing{reason: source.Reason(why)})
	r, bridging := rt.request, why == source.Miss(source.BeforeHistory)
	return &dedicatedFeed{
		cluster: rt.Cluster, request: r, client: registry.ConsumerClient(rt.Server, r), sharing: rt,
		outage: newOutage(rt.Cluster, r.Collection), position: position, encoding: rt.encoding,
		bridging: bridging, proven: bridging,
	}
}

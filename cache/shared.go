package cache

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// openShared starts a watcher on a stream, or returns the Miss that says why it needs a watch of its own.
func (w *Watcher) openShared() (feed, error) {
	r, arrived := w.request, time.Now()
	if err := w.choose(w.cache.holdAnswered); err != nil {
		return nil, err
	}
	w.Encoding = w.stream.key.format.Encoding
	w.standing.Store(&standing{reason: source.Shared})
	version := wire.ParseVersion(r.ResourceVersion)
	if r.HasVersion() && !r.WantsState() {
		if err := w.stream.vetResume(version); err != nil {
			return endedFeed{err}, nil
		}
	}
	v, err := w.stream.view()
	if err != nil {
		return nil, err
	}

	w.Warnings = v.warnings()
	switch {
	case r.WantsState():
		return w.openWithState(v, version, arrived)
	case r.ResourceVersion == "0":
		version = v.store.Head()
	case r.ResourceVersion == "":
		if version, err = w.stream.currentVersion(w.ctx, v.store); err != nil {
			return nil, Miss(source.StreamDown)
		}
	}
	if cursor := v.store.Resume(w.filter, version); cursor != nil {
		return w.newCursorFeed(v, cursor), nil
	}
	return nil, Miss(source.BeforeHistory)
}

// openWithState sends the state, at least as new as the version, and then its changes.
func (w *Watcher) openWithState(v view, version uint64, arrived time.Time) (feed, error) {
	r, s := w.request, w.stream
	var err error
	switch {
	case s.key.format.Shape == wire.Table:
		err = Miss(source.NotCurrent) // our rows have the Age of their last change
	case r.ResourceVersion == "0", r.HasVersion() && !v.outOfContact && v.store.Head() >= version:
	default:
		if err = s.makeCurrent(w.ctx, v, r, w.filter, arrived); err == nil {
			v.outOfContact = false
			w.Warnings = v.warnings()
		}
	}

	var snapshot *store.Snapshot
	var changes feed
	if err == nil {
		snapshot, changes, err = w.beginFromStore(v)
	}
	if errors.Is(err, Miss(source.NotCurrent)) {
		snapshot, changes, err = w.beginFromList()
	}
	if err != nil {
		return nil, err
	}
	if snapshot.Version < version {
		changes.close()
		return endedFeed{aheadOfCluster(version, snapshot.Version)}, nil
	}
	state := w.newStateFeed(snapshot.Type, wire.FormatVersion(snapshot.Version), snapshot.Objects, changes)
	state.arrived = snapshot.Arrived
	return state, nil
}

func (w *Watcher) beginFromStore(v view) (*store.Snapshot, feed, error) {
	snapshot, cursor := v.store.Begin(w.filter)
	if cursor == nil {
		return nil, nil, Miss(source.StreamDown)
	}
	if snapshot.Midway {
		cursor.Close()
		return nil, nil, Miss(source.NotCurrent)
	}
	store.SortByVersion(snapshot.Objects)
	return snapshot, w.newCursorFeed(v, cursor), nil
}

func (w *Watcher) beginFromList() (*store.Snapshot, feed, error) {
	snapshot, err := w.stream.fetch(w.ctx, w.request)
	if err != nil {
		return nil, nil, err
	}
	w.filter.ListedAt = snapshot.Version
	return snapshot, w.resume(snapshot.Type, upstream.At(wire.FormatVersion(snapshot.Version))), nil
}

// vetResume returns 410 for a version that the consumer must not, or can't, go on from.
func (s *stream) vetResume(version uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case version < s.versions.trustedFrom:
		return expired("watchproxy found its copy wrong, and has reloaded it since version %d: list again", version)
	case version <= s.versions.expired && s.store != nil && !s.store.Covers(version):
		// The cluster has said so, and need not say it again to a consumer that spins.
		return expired("too old resource version: %d (%d)", version, s.versions.expired+1)
	default:
		return nil
	}
}

// rechoosePause spaces out a dedicated watch's attempts to find a stream.
const rechoosePause = 2 * time.Second

// choose holds the stream that suits the request now, in place of any other.
func (w *Watcher) choose(hold func(context.Context, *Request) (*stream, error)) error {
	s, err := hold(w.ctx, w.request)
	w.releaseStream()
	w.stream, w.rechoose = s, time.Now().Add(rechoosePause)
	switch miss, _ := errors.AsType[Miss](err); source.Reason(miss) {
	case source.Aggregated, source.Unwatchable, source.FieldSelector, source.UnknownFormat:
		w.shareable = false
	}
	return err
}

// join returns a cursor's feed from a position that the cluster has given, or nil if no live stream covers it.
func (w *Watcher) join(position *upstream.Position) feed {
	version := wire.ParseVersion(position.ResourceVersion())
	if !w.shareable || version == 0 || !position.Whole() {
		return nil
	}
	if (w.stream == nil || !w.stream.isLive()) && !time.Now().Before(w.rechoose) {
		_ = w.choose(w.cache.hold) // without a stream the watch stays dedicated
	}
	if w.stream == nil || w.stream.key.format.Encoding != w.Encoding {
		return nil
	}
	v, err := w.stream.view()
	if err != nil || v.outOfContact {
		return nil
	}
	cursor := v.store.Resume(w.filter, version)
	if cursor == nil {
		return nil
	}
	return w.newCursorFeed(v, cursor)
}

// resume goes on from a position that the cluster has given: on a stream if it can, and else on a watch of its own.
func (w *Watcher) resume(t *wire.Type, position *upstream.Position) feed {
	w.rechoose = time.Time{}
	if joined := w.join(position); joined != nil {
		return joined
	}
	why := error(Miss(source.StreamDown))
	if w.stream != nil {
		if v, err := w.stream.view(); err != nil {
			why = err
		} else if !v.outOfContact {
			why = Miss(source.BeforeHistory)
		}
	}
	miss, _ := errors.AsType[Miss](why)
	w.standing.Store(&standing{reason: source.Reason(miss)})
	dedicated := w.newDedicatedFeed(position, miss)
	dedicated.typ = t
	return dedicated
}

// cursorFeed reads a stream's log.
type cursorFeed struct {
	watcher *Watcher
	store   *store.Store
	cursor  *store.Cursor
	// unproven is set while the cursor's version may be one that the cluster never had, or no longer has.
	unproven bool
}

func (w *Watcher) newCursorFeed(v view, cursor *store.Cursor) feed {
	now := &standing{reason: source.Shared, cursor: cursor}
	if v.outOfContact {
		now.reason = source.OldData
	}
	w.standing.Store(now)
	w.stream.mu.Lock()
	defer w.stream.mu.Unlock()
	return &cursorFeed{watcher: w, store: v.store, cursor: cursor, unproven: cursor.Version() > w.stream.knownVersionLocked()}
}

var errAskAgain = errors.New("it is time to ask for the cluster's version again")

func (f *cursorFeed) read(batch *wire.Batch) (feed, error) {
	w, ctx := f.watcher, f.watcher.ctx
	if f.unproven && f.cursor.Version() > f.store.Head() {
		current, err := w.stream.currentVersion(ctx, f.store)
		if err == nil && current < f.cursor.Version() {
			return nil, aheadOfCluster(f.cursor.Version(), current)
		}
		if f.unproven = err != nil; f.unproven {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, w.cache.tuning.MaxBackoff, errAskAgain)
			defer cancel()
		}
	}
	switch err := f.cursor.Read(ctx, batch); {
	case err == nil, errors.Is(err, errAskAgain):
		return nil, nil
	case errors.Is(err, errMoved), errors.Is(err, store.ErrNotCovered):
		return w.resume(f.store.Type(), f.position()), nil
	case errors.Is(err, errGone):
		return nil, io.EOF
	case errors.Is(err, store.ErrFellBehind):
		return nil, expired("too old resource version: %d: %v", f.cursor.Version(), err)
	default:
		return nil, err
	}
}

func (f *cursorFeed) position() *upstream.Position {
	version, midway := f.cursor.Place()
	return upstream.At(wire.FormatVersion(version), midway...)
}

func (f *cursorFeed) farewell() (*wire.Object, error) {
	return bookmarkAt(f.store.Type(), f.position()), nil
}

// bookmarkAt returns nil for a position that a version alone can't express.
func bookmarkAt(t *wire.Type, position *upstream.Position) *wire.Object {
	if !position.Whole() {
		return nil
	}
	return t.Bookmark(position.ResourceVersion(), false)
}

func (f *cursorFeed) close() { f.cursor.Close() }

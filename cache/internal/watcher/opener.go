package watcher

import (
	"context"
	"errors"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// opener picks a shared watch's first feed, from what its request asks for.
type opener struct {
	*place
	read stream.Read
}

// open starts on a stream, or returns the source.Miss that says why the consumer needs a watch of its own.
func (o opener) open(ctx context.Context) (opening, error) {
	r := o.request
	if err := o.chooseLoaded(ctx, r); err != nil {
		return opening{}, err
	}
	if o.stream.IsOwned() {
		if err := o.awaitOwned(ctx); err != nil {
			return opening{}, err
		}
	}
	o.encoding = o.stream.Format().Encoding
	o.standing.Store(&standing{reason: source.Shared})
	v, version := o.stream.View(), wire.ParseVersion(r.ResourceVersion)
	if r.Resumes() {
		if err := v.CheckResume(version); err != nil {
			return opening{feed: endedFeed{err}, encoding: o.encoding}, nil
		}
	}
	if err := v.Err(); err != nil {
		return opening{}, err
	}
	filter, err := o.filter(ctx, v, r)
	if err != nil {
		return opening{}, err
	}

	switch {
	case r.WantsState():
		return o.openWithState(ctx, v, filter)
	case r.ResourceVersion == "0":
		version = v.Newest()
	case r.ResourceVersion == "":
		version, err = o.stream.CurrentVersion(ctx, v.Store)
		if err != nil {
			return opening{}, err
		}
	}
	changes, err := o.follow(ctx, v, filter, version)
	return opening{feed: changes, encoding: o.encoding, warnings: v.Warnings()}, err
}

// awaitOwned waits for the stream's own watch, whose success spares a review.
func (o opener) awaitOwned(ctx context.Context) error {
	if v := o.stream.View(); v.Unshared != source.NotAllowed {
		if v.Store != nil && o.request.Unchecked {
			o.stream.AwaitWatching(ctx)
		}
		return nil
	}
	// The consumer may be allowed to watch and not to list, which only the proxy's credential can make up for.
	if o.request.Unchecked {
		return read.ErrUnchecked
	}
	o.request.MayOwn = false
	return o.chooseLoaded(ctx, o.request)
}

// openWithState sends the state, at least as new as the request's version, and then its changes.
func (o opener) openWithState(ctx context.Context, v stream.View, filter *store.Filter) (opening, error) {
	r, version := o.request, wire.ParseVersion(o.request.ResourceVersion)
	metadataOnly := registry.WantsLessThan(o.stream, r)
	var snapshot *store.Snapshot
	var err error
	switch {
	case o.stream.Format().Shape == wire.Table:
		err = source.Miss(source.NotCurrent) // our rows have the Age of their last change
	case r.ResourceVersion == "0", r.HasVersion() && v.Live() && v.Store.Head() >= version:
		snapshot, err = o.stream.AwaitCaughtUp(ctx, v, o.read)
	default:
		snapshot, err = o.stream.AwaitCurrent(ctx, v, o.read)
		if err == nil {
			v = v.Confirmed()
		}
	}

	var changes feed
	if err == nil {
		snapshot, changes, err = o.beginFromStore(v, filter, snapshot)
	}
	if errors.Is(err, source.Miss(source.NotCurrent)) {
		snapshot, changes, err = o.beginFromList(ctx)
	}
	if err != nil {
		return opening{}, err
	}
	opened := opening{encoding: o.encoding, warnings: v.Warnings()}
	if snapshot.Version < version {
		changes.close()
		opened.feed = endedFeed{aheadOfCluster(version, snapshot.Version)}
		return opened, o.CheckLag(snapshot.Version, version)
	}
	list := &wire.List{Type: snapshot.Type, ResourceVersion: wire.FormatVersion(snapshot.Version), Items: snapshot.Objects}
	state := newStateFeed(list, r.Bookmarks, changes)
	state.arrived, state.shared, state.metadataOnly = snapshot.Arrived, true, metadataOnly
	letGo := snapshot.Hold(registry.Borrow(o.Budget, r))
	endTurn, err := r.Caller.AwaitTurn(ctx, status.WorkInitialState, list.Size(), nil)
	if err != nil {
		letGo()
		changes.close()
		return opening{}, err
	}
	state.release = func() {
		letGo()
		endTurn()
	}
	opened.feed = state
	return opened, nil
}

// beginFromStore takes the present state, unless it is given a snapshot.
func (o opener) beginFromStore(v stream.View, filter *store.Filter, snapshot *store.Snapshot) (*store.Snapshot, feed, error) {
	var cursor *store.Cursor
	if snapshot == nil {
		snapshot, cursor = v.Store.Begin(filter)
	} else {
		cursor = v.Store.Resume(filter, snapshot.Version)
	}
	if cursor == nil {
		return nil, nil, source.Miss(source.StreamDown)
	}
	if snapshot.Midway {
		cursor.Close()
		return nil, nil, source.Miss(source.NotCurrent)
	}
	store.SortByVersion(snapshot.Objects)
	return snapshot, o.newCursorFeed(v, cursor), nil
}

func (o opener) beginFromList(ctx context.Context) (*store.Snapshot, feed, error) {
	release, err := o.request.Caller.AwaitTurn(ctx, status.WorkUpstreamList, 0, nil)
	if err != nil {
		return nil, nil, err
	}
	defer release()
	snapshot, err := o.stream.Fetch(ctx, o.read)
	if errors.Is(err, source.Miss(source.CacheFull)) {
		return nil, nil, err
	}
	if err != nil {
		return nil, nil, source.Miss(source.StreamDown)
	}
	o.listedAt = snapshot.Version
	t := snapshot.Type
	if registry.WantsLessThan(o.stream, o.request) {
		t = t.MetadataOnly()
	}
	return snapshot, o.resume(ctx, t, kube.At(wire.FormatVersion(snapshot.Version))), nil
}

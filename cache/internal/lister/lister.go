// Package lister answers lists from the streams' stores.
//
// A list is complete, is a state that the cluster had, and is as recent as it was asked to be. All its pages
// come from one snapshot, and the cluster can finish it from any of them. Whatever can't be answered
// with that certainty is a source.Miss.
package lister

import (
	"context"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// notOlderThanWait is how long a list waits for the stream to reach the version that it names, before it asks.
const notOlderThanWait = 20 * time.Millisecond

// Lister answers the lists of one cluster. It is safe for concurrent use.
type Lister struct {
	streams *registry.Registry
	pager   *pager
	account *budget.Account
}

// New starts nothing.
func New(streams *registry.Registry, account *budget.Account) *Lister {
	return &Lister{streams: streams, pager: newPager(streams.IsWildcard, account), account: account}
}

// Sweep drops the snapshots of lists that have been abandoned.
func (l *Lister) Sweep() { l.pager.snapshots.Sweep() }

// Close drops all snapshots.
func (l *Lister) Close() { l.pager.snapshots.Close() }

// List returns a list, or one page of it. Every error is a source.Miss, or read.ErrUnchecked.
func (l *Lister) List(ctx context.Context, r *registry.Request) (*Page, error) {
	page, err := l.list(ctx, r)
	// The page is being sent until the request ends.
	if err == nil && ctx.Done() != nil {
		context.AfterFunc(ctx, page.snapshot.Hold(registry.Borrow(l.account, r)))
	}
	return page, err
}

func (l *Lister) list(ctx context.Context, r *registry.Request) (*Page, error) {
	if r.Continue != "" {
		return l.nextPage(ctx, r)
	}
	read := registry.ReadOf(r)
	s, err := l.streams.HoldLoaded(ctx, r)
	if err != nil {
		return nil, err
	}
	defer s.Release()
	v := s.View()
	if err := v.Err(); err != nil {
		return nil, err
	}
	if !v.Store.Type().HasLists() {
		return nil, source.Miss(source.UnknownFormat)
	}
	filter, err := s.Filter(ctx, v, read)
	if err != nil {
		return nil, err
	}
	matched, err := awaitVersion(ctx, s, v, read)
	if err != nil {
		return nil, err
	}
	if read.ResourceVersion == "" || matched != nil {
		v = v.Confirmed()
	}
	return l.pager.first(listing{r, v, filter, registry.WantsLessThan(s, r)}, matched)
}

// nextPage starts no stream: a page that isn't in a snapshot of ours is the cluster's to give.
func (l *Lister) nextPage(ctx context.Context, r *registry.Request) (*Page, error) {
	for _, s := range l.streams.Running(r) {
		v := s.View()
		if v.Err() != nil {
			continue
		}
		filter, err := s.Filter(ctx, v, registry.ReadOf(r))
		if err != nil {
			return nil, err
		}
		// A page is as old as its list, whatever has happened since.
		if page := l.pager.next(listing{r, v.Confirmed(), filter, registry.WantsLessThan(s, r)}); page != nil {
			return page, nil
		}
	}
	return nil, source.Miss(source.ForeignPage)
}

// awaitVersion returns once the view's store, or else the snapshot, is as recent as the read asks.
func awaitVersion(ctx context.Context, s *stream.Stream, v stream.View, read stream.Read) (*store.Snapshot, error) {
	if read.ResourceVersion == "" {
		return s.AwaitCurrent(ctx, v, read)
	}
	matched, err := s.AwaitCaughtUp(ctx, v, read)
	version := wire.ParseVersion(read.ResourceVersion)
	if err == nil && matched == nil && read.HasVersion() && v.Live() && !v.Store.Await(ctx, version, notOlderThanWait) {
		matched, err = s.AwaitCurrent(ctx, v, read) // a quiet resource stays behind the versions of its own lists
	}
	switch {
	case err != nil, !read.HasVersion():
	case matched != nil && matched.Version < version, matched == nil && (!v.Live() || v.Store.Head() < version):
		err = source.Miss(source.NotCurrent)
	}
	return matched, err
}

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
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// notOlderThanWait is how long a list waits for the stream to reach the version that it names.
const notOlderThanWait = 200 * time.Millisecond

// Lister answers the lists of one cluster. It is safe for concurrent use.
type Lister struct {
	streams *registry.Registry
	pager   *pager
}

// New starts nothing.
func New(streams *registry.Registry) *Lister {
	return &Lister{streams: streams, pager: newPager(streams.IsWildcard)}
}

// Sweep drops the snapshots of lists that have been abandoned.
func (l *Lister) Sweep() { l.pager.snapshots.Sweep() }

// List returns a list, or one page of it. Every error is a source.Miss.
func (l *Lister) List(ctx context.Context, r *registry.Request) (*Page, error) {
	if r.Continue != "" {
		// It starts no stream: a page that isn't in a snapshot of ours is the cluster's to give.
		return l.pager.next(r, l.streams.Running(r))
	}
	read := stream.Read{Filter: store.NewFilter(r.Namespace, &r.Options, ""), Limit: r.Limit, Arrived: time.Now()}
	s, err := l.streams.HoldLoaded(ctx, r)
	if err != nil {
		return nil, err
	}
	defer s.Release()
	v := s.View()
	if err := v.Err(); err != nil {
		return nil, err
	}

	switch {
	case r.ResourceVersion == "":
		if err := s.AwaitCurrent(ctx, v, read); err != nil {
			return nil, err
		}
		v = v.Confirmed()
	case r.HasVersion():
		if !v.Live() || !v.Store.Await(ctx, wire.ParseVersion(r.ResourceVersion), notOlderThanWait) {
			return nil, source.Miss(source.NotCurrent)
		}
	}
	return l.pager.first(r, v, read.Filter)
}

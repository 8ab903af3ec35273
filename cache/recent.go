package cache

import (
	"context"
	"maps"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// catchUpLimit is how long a most-recent read waits for the stream: the life of the watch that draws a bookmark.
	// That is due within a second, and leaves at the next tick of a server timer which takes up to 1.25 s.
	catchUpLimit = upstream.BookmarkTimeout
	// inFlight is how long an event that is already on its way takes to arrive.
	inFlight = 20 * time.Millisecond
	// recheck is how soon a waiting read notices that the bookmark which came was too old for it.
	recheck = 100 * time.Millisecond
	// An answer up to smallBytes or smallLimit objects is quicker to get from the cluster than to wait for.
	smallBytes = 256 << 10
	smallLimit = 10
	// After a miss nobody waits for a while, which doubles with each miss in a row.
	firstMissPause, maxMissPause = 30 * time.Second, time.Hour
)

// catchUp is a stream's effort to draw a bookmark, which moves a quiet resource up to the cluster's version.
type catchUp struct {
	// wanted: the next watch is to be a short one. pending: a short one is open, and its bookmark is to come.
	wanted, pending bool
	triedForMerge   bool
	missPause       time.Duration
	missedUntil     time.Time
}

func (c *catchUp) begin() (short bool) {
	c.pending, c.wanted = c.wanted, false
	return c.pending
}

func (s *stream) drawBookmarkLocked() {
	if !s.catchUp.pending && s.endFeed != nil {
		s.catchUp.wanted = true
		s.restartLocked()
	}
}

func awaitFor(ctx context.Context, st *store.Store, version uint64, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return st.Await(ctx, version)
}

// makeCurrent returns nil once the store has every write that finished before the request arrived.
func (s *stream) makeCurrent(ctx context.Context, v view, r *Request, filter *store.Filter, arrived time.Time) error {
	if v.loaded.began.After(arrived) {
		return nil
	}
	current, err := s.currentVersion(ctx, v.store)
	switch {
	case err != nil:
		return Miss(source.StreamDown)
	case v.store.Head() >= current:
		return nil
	case v.outOfContact, r.Limit > 0 && r.Limit <= smallLimit, !v.store.Exceeds(filter, smallBytes):
		return Miss(source.NotCurrent)
	case awaitFor(ctx, v.store, current, inFlight), s.catchUpTo(ctx, v.store, current):
		return nil
	default:
		return Miss(source.NotCurrent)
	}
}

func (s *stream) catchUpTo(ctx context.Context, st *store.Store, version uint64) bool {
	for deadline := time.Now().Add(catchUpLimit); time.Now().Before(deadline); {
		if ctx.Err() != nil || !s.tryCatchUp(st) {
			return false
		}
		if awaitFor(ctx, st, version, recheck) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.catchUp.missPause = 0
			return true
		}
	}
	// Events and old servers never give the bookmark.
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, now := &s.catchUp, time.Now(); now.After(c.missedUntil) {
		c.missedUntil = now.Add(c.missPause) // the first miss may be bad luck
		c.missPause = min(max(2*c.missPause, firstMissPause), maxMissPause)
	}
	return false
}

func (s *stream) tryCatchUp(st *store.Store) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store != st || time.Now().Before(s.catchUp.missedUntil) {
		return false
	}
	s.drawBookmarkLocked()
	return true
}

type fetchKey struct{ namespace, labels, fields string }

// fetch lists what a request asks for from upstream, past the store. Requests that wait together share the list.
func (s *stream) fetch(ctx context.Context, r *Request) (*store.Snapshot, error) {
	client := *s.client
	client.Namespace, client.Query = r.Namespace, r.Selector.Values()
	maps.Copy(client.Query, s.client.Query)
	return s.fetches.Do(ctx, fetchKey{r.Namespace, r.Selector.Labels, r.Selector.Fields}, func() (*store.Snapshot, error) {
		if s.vetReadiness() != nil {
			return nil, Miss(source.StreamDown)
		}
		page, err := client.List(s.ctx, nil, nil)
		if err != nil || s.vet(page.List) != nil {
			return nil, Miss(source.StreamDown)
		}
		store.SortByVersion(page.Items)
		return &store.Snapshot{Type: page.Type, Version: wire.ParseVersion(page.ResourceVersion), Arrived: time.Now(), Objects: page.Items}, nil
	})
}

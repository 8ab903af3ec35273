package stream

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// catchUpLimit is how long a consistent read waits for the stream: the life of the watch that draws a bookmark.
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

// Read is a consumer's consistent read: one that must have every write that finished before it arrived.
type Read struct {
	Filter  *store.Filter
	Limit   int64
	Arrived time.Time
}

// ConsistentReads brings a stream's store up to the cluster's version for the reads that need that.
// Reads that wait together share each request, but only one that began after they arrived.
type ConsistentReads struct {
	config   *Config
	contents *contents
	mailbox  *mailbox
	verifier *verifier
	follower *follower
	fetches  round.Group[fetchKey, *store.Snapshot]

	mu sync.Mutex
	// Events and old servers never give the bookmark. So after a miss nobody waits until missedUntil.
	missPause   time.Duration
	missedUntil time.Time
}

// CurrentVersion asks for the cluster's version. The error is a source.Miss.
func (c *ConsistentReads) CurrentVersion(ctx context.Context, st *store.Store) (uint64, error) {
	return c.verifier.currentVersion(ctx, st)
}

// AwaitCurrent returns nil once the view's store can answer the read, or the source.Miss that sends it to the cluster.
func (c *ConsistentReads) AwaitCurrent(ctx context.Context, v View, read Read) error {
	if v.lastList.began.After(read.Arrived) {
		return nil
	}
	current, err := c.CurrentVersion(ctx, v.Store)
	switch {
	case err != nil:
		return err
	case v.Store.Head() >= current:
		return nil
	case !v.Live(), read.Limit > 0 && read.Limit <= smallLimit, !v.Store.Exceeds(read.Filter, smallBytes):
		return source.Miss(source.NotCurrent)
	case v.Store.Await(ctx, current, inFlight), c.catchUp(ctx, v.Store, current):
		return nil
	default:
		return source.Miss(source.NotCurrent)
	}
}

// DrawBookmark has the server send a bookmark, which moves a quiet resource up to the cluster's version.
func (c *ConsistentReads) DrawBookmark() {
	if !c.follower.bookmarkDue.Load() {
		c.mailbox.post(result{outcome: bookmarkWanted})
	}
}

// catchUp reports whether a bookmark brought the store to a version in time.
func (c *ConsistentReads) catchUp(ctx context.Context, st *store.Store, version uint64) bool {
	for deadline := time.Now().Add(catchUpLimit); time.Now().Before(deadline); {
		if ctx.Err() != nil || c.isPaused() || c.contents.view().Store != st {
			return false
		}
		// In this order, since a bookmark is applied before it stops being due.
		if !c.follower.bookmarkDue.Load() && st.Head() < version {
			c.DrawBookmark()
		}
		if st.Await(ctx, version, recheck) {
			c.noteHit()
			return true
		}
	}
	c.noteMiss()
	return false
}

func (c *ConsistentReads) isPaused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Before(c.missedUntil)
}

func (c *ConsistentReads) noteHit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.missPause = 0
}

func (c *ConsistentReads) noteMiss() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); now.After(c.missedUntil) {
		c.missedUntil = now.Add(c.missPause) // the first miss may be bad luck
		c.missPause = min(max(2*c.missPause, firstMissPause), maxMissPause)
	}
}

type fetchKey struct{ namespace, labels, fields string }

// Fetch lists what a filter asks for from upstream, past the store. The objects are in version order.
func (c *ConsistentReads) Fetch(ctx context.Context, namespace string, f *store.Filter) (*store.Snapshot, error) {
	client := *c.config.Client
	client.Namespace, client.Query = namespace, f.Selector.Values()
	maps.Copy(client.Query, c.config.Client.Query)
	key := fetchKey{namespace, f.Selector.Labels, f.Selector.Fields}
	return c.fetches.Do(ctx, key, func() (*store.Snapshot, error) {
		ctx := c.verifier.tasks.Context()
		if c.verifier.checkReady(ctx, c.contents.view()) != nil {
			return nil, source.Miss(source.StreamDown)
		}
		page, err := client.List(ctx, nil, nil)
		if err != nil || validateList(page.List, c.config.Format) != nil {
			return nil, source.Miss(source.StreamDown)
		}
		store.SortByVersion(page.Items)
		version := wire.ParseVersion(page.ResourceVersion)
		return &store.Snapshot{Type: page.Type, Version: version, Arrived: time.Now(), Objects: page.Items}, nil
	})
}

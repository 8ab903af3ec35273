package stream

import (
	"context"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
)

const (
	// catchUpLimit is how long a consistent read waits for the stream: the life of the watch that draws a bookmark.
	// That is due within a second, and leaves at the next tick of a server timer which takes up to 1.25 s.
	catchUpLimit = kube.BookmarkTimeout
	// inFlight is how long an event that is already on its way takes to arrive.
	inFlight = 20 * time.Millisecond
	// recheck is how soon a waiting read notices that the bookmark which came was too old for it.
	recheck = 100 * time.Millisecond
	// The larger a crowd is, the longer it gathers for each question.
	gatherPerReader, maxCrowdGather = 10 * time.Millisecond, time.Second
	// After a miss nobody waits for a while, which doubles with each miss in a row.
	firstMissPause, maxMissPause = 30 * time.Second, time.Hour
)

// ConsistentReads brings a stream's store up to the cluster's version for the reads that need that.
// Reads that wait together share each request, but only one that began after they arrived.
type ConsistentReads struct {
	config      *Config
	contents    *contents
	mailbox     *mailbox
	verifier    *verifier
	receiver    *receiver
	crowd       *crowd
	comparisons round.Group[comparisonKey, *store.Snapshot]

	mu sync.Mutex
	// Old servers never give the bookmark. So after a miss nobody waits until missedUntil.
	missPause   time.Duration
	missedUntil time.Time
	reached     time.Time
}

// CurrentVersion asks for the cluster's version. The error is a source.Miss.
func (c *ConsistentReads) CurrentVersion(ctx context.Context, st *store.Store) (uint64, error) {
	return c.verifier.currentVersion(ctx, st)
}

// AwaitCurrent returns once it is sure of every write that finished before the read arrived. The read is then to be
// answered from the snapshot or, if that is nil, from the view's store.
// The error is the source.Miss that sends the read to the cluster, or read.ErrUnchecked.
func (c *ConsistentReads) AwaitCurrent(ctx context.Context, v View, r Read) (*store.Snapshot, error) {
	// A coarse clock may not tell a list from the read that caused it.
	causedList := c.config.Owner != nil && c.config.Owner.First == r.Options && !v.lastList.began.IsZero()
	if (causedList || v.lastList.began.After(r.Arrived)) && !v.IsBehind() {
		return nil, nil
	}
	defer c.crowd.enter(r.Client)()
	scope, compares := c.scopeToCompare(v, r)
	switch {
	case r.Unchecked != nil && c.config.Owner == nil && (!compares || c.crowd.isLarge()):
		return nil, read.ErrUnchecked
	case compares:
		return c.compare(ctx, v.Store, scope, r)
	// The question would only add a request. But it is the wait for its answer that lets a burst become a crowd.
	case (v.Store.Head() < v.KnownVersion() || r.hasSmallLimit()) && c.crowd.isLone() && !c.isWorthWaiting(v, r):
		return nil, source.Miss(source.NotCurrent)
	}
	current, err := c.CurrentVersion(ctx, v.Store)
	if err != nil {
		return nil, err
	}
	return nil, c.awaitVersion(ctx, v, r, current)
}

// AwaitCaughtUp is AwaitCurrent for a read that accepts old data, but none from before the stream began to watch.
func (c *ConsistentReads) AwaitCaughtUp(ctx context.Context, v View, r Read) (*store.Snapshot, error) {
	switch {
	case v.mayLag, v.isUnverified():
		return c.AwaitCurrent(ctx, v, r)
	case !v.IsBehind():
		return nil, nil
	}
	defer c.crowd.enter(r.Client)()
	err := c.awaitVersion(ctx, v, r, v.lastList.behindUntil)
	if err != nil {
		c.DrawBookmark() // for the next read
	}
	return nil, err
}

func (c *ConsistentReads) awaitVersion(ctx context.Context, v View, read Read, version uint64) error {
	if v.Store.Head() >= version {
		return nil
	}
	if c.isWorthWaiting(v, read) && (v.Store.Await(ctx, version, inFlight) || c.catchUp(ctx, v.Store, version)) {
		return nil
	}
	return source.Miss(source.NotCurrent)
}

// isWorthWaiting reports whether a wait for the stream spares the cluster enough to make up for its second or two.
func (c *ConsistentReads) isWorthWaiting(v View, read Read) bool {
	return v.Live() && (c.crowd.isLarge() ||
		!read.hasSmallLimit() && v.Store.Exceeds(c.config.upstreamFilterFor(read), c.config.Tuning.BookmarkWaitBytes))
}

// gather holds back a crowd's next question for the cluster's version, so that more of it share the answer.
func (c *ConsistentReads) gather() {
	if size := c.crowd.size(); size >= crowdSize {
		backoff.Sleep(c.verifier.tasks.Context(), min(time.Duration(size)*gatherPerReader, maxCrowdGather))
	}
}

// DrawBookmark has the server send a bookmark, which moves a quiet resource up to the cluster's version.
func (c *ConsistentReads) DrawBookmark() {
	if c.config.Client.Traits().HasWatchCache && !c.receiver.bookmarkDue.Load() {
		c.mailbox.post(result{outcome: bookmarkWanted})
	}
}

// reachSpacing bounds what Reach costs the cluster.
const reachSpacing = 30 * time.Second

// Reach is told of a watcher at a version that the store has yet to get to. An outage before then would cost it a 410.
func (c *ConsistentReads) Reach(st *store.Store, version uint64) {
	if st.Await(c.verifier.tasks.Context(), version, inFlight) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.reached) > reachSpacing {
		c.reached = time.Now()
		c.DrawBookmark()
	}
}

// catchUp reports whether a bookmark brought the store to a version in time.
func (c *ConsistentReads) catchUp(ctx context.Context, st *store.Store, version uint64) bool {
	if !c.config.Client.Traits().HasWatchCache {
		return st.Await(ctx, version, recheck)
	}
	for deadline := time.Now().Add(catchUpLimit); time.Now().Before(deadline); {
		if ctx.Err() != nil || c.isPaused() || c.contents.view().Store != st {
			return false
		}
		// In this order, since a bookmark is applied before it stops being due.
		if !c.receiver.bookmarkDue.Load() && st.Head() < version {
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
		c.missPause = backoff.Double(c.missPause, firstMissPause, maxMissPause)
	}
}

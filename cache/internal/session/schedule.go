package session

import (
	"maps"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
)

const (
	// A round's bookmark comes within firstPause. The pause doubles until a read is answered, since
	// Events and old servers never give one.
	firstPause, maxPause = kube.BookmarkTimeout, time.Minute
	// Each forwarded list raises the floor, so lists that come faster than bookmarks would keep each other
	// forwarded for ever. When they have for starvation, they all wait for one round.
	starvation = firstPause + time.Second
	// The time between such holds doubles until a read is answered.
	firstHoldSpacing, maxHoldSpacing = 30 * time.Second, time.Hour
)

// schedule decides when to spend requests on bringing a resource's streams up to its floors. A quiet stream
// gets there only by a bookmark, since the cluster's version moves with every other resource.
// It is not safe for concurrent use.
type schedule struct {
	// streams are those that session reads have used.
	streams map[*stream.Stream]struct{}
	// wanted is set by a read that a stream was too far behind for.
	wanted    bool
	pause     time.Duration
	nextRound time.Time
	// Lists have been forwarded without a break from firstMiss to lastMiss.
	firstMiss, lastMiss time.Time
	holdUntil, nextHold time.Time
	holdSpacing         time.Duration
}

func (c *schedule) use(s *stream.Stream) {
	if c.streams == nil {
		c.streams = map[*stream.Stream]struct{}{}
	}
	c.streams[s] = struct{}{}
}

func (c *schedule) noteHit() { c.pause, c.holdSpacing = 0, 0 }

func (c *schedule) noteListMiss() {
	now := time.Now()
	if now.Sub(c.lastMiss) > starvation {
		c.firstMiss = now
	}
	c.lastMiss = now
}

// holdLists returns the time until which a list that the streams are behind for should wait. It may be past.
func (c *schedule) holdLists() time.Time {
	now := time.Now()
	starved := now.Sub(c.lastMiss) <= starvation && c.lastMiss.Sub(c.firstMiss) >= starvation
	if starved && !now.Before(c.nextHold) {
		c.holdSpacing = backoff.Double(c.holdSpacing, firstHoldSpacing, maxHoldSpacing)
		c.holdUntil, c.nextHold, c.firstMiss = now.Add(starvation), now.Add(c.holdSpacing), now
	}
	return c.holdUntil
}

// startRound returns the streams to bring up now, if any. There is work for a round if a read
// has wanted one, or if there are floors to settle.
func (c *schedule) startRound(unsettled bool) []*stream.Stream {
	maps.DeleteFunc(c.streams, func(s *stream.Stream, _ struct{}) bool { return s.View().Stopped })
	now := time.Now()
	holding := now.Before(c.holdUntil)
	if len(c.streams) == 0 || !holding && (now.Before(c.nextRound) || !c.wanted && !unsettled) {
		return nil
	}
	if !holding {
		c.pause = backoff.Double(c.pause, firstPause, maxPause)
	}
	c.wanted, c.nextRound = false, now.Add(c.pause)
	return slices.Collect(maps.Keys(c.streams))
}

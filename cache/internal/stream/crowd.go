package stream

import (
	"maps"
	"sync"
	"time"
)

const (
	// crowdSize is the number of readers from which it is cheaper that they all wait than that each asks the cluster.
	crowdSize = 8
	// crowdMemory is how long a reader that has left still counts, since agents that start together trickle in.
	crowdMemory = time.Second
	// burstGap is the time between two readers below which more are likely to follow.
	burstGap = 20 * time.Millisecond
	// maxRemembered is a crowd for which nothing more would change.
	maxRemembered = 256
)

// crowd counts the readers that wait for a stream, or did a moment ago. One client that
// reads again and again is never a crowd, and so is never made to wait for one.
type crowd struct {
	mu      sync.Mutex
	waiting int
	// left has the time at which each client's last read ended.
	left map[string]time.Time
	// last and beforeLast are when the latest two readers came.
	last, beforeLast time.Time
	// wasLarge is when the readers were last seen to be a crowd. They count as one for crowdMemory from then.
	wasLarge time.Time
}

func (c *crowd) enter(client string) (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting++
	c.last, c.beforeLast = time.Now(), c.last
	delete(c.left, client)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.waiting--
		if c.left == nil {
			c.left = map[string]time.Time{}
		}
		if c.sizeLocked() < maxRemembered {
			c.left[client] = time.Now()
		}
	}
}

func (c *crowd) size() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sizeLocked()
}

func (c *crowd) sizeLocked() int {
	now := time.Now()
	maps.DeleteFunc(c.left, func(_ string, left time.Time) bool { return now.Sub(left) > crowdMemory })
	size := c.waiting + len(c.left)
	if size >= crowdSize {
		c.wasLarge = now
	} else if now.Sub(c.wasLarge) < crowdMemory {
		return crowdSize
	}
	return size
}

func (c *crowd) isLarge() bool { return c.size() >= crowdSize }

// isLone reports whether the latest reader came by itself.
func (c *crowd) isLone() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last.Sub(c.beforeLast) > burstGap
}

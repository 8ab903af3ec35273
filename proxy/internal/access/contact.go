package access

import (
	"time"

	"github.com/watchproxy/watchproxy/internal/grace"
)

// contact says whether a cluster answers. It is replaced whole, and never changed.
type contact struct {
	down bool
	// downSince is when the last outage began, and starting runs from its end.
	downSince time.Time
	starting  grace.Timer
}

// isSettled reports whether the cluster is up, and its refusals are to be believed.
// A server that is starting refuses everybody until it has read its RBAC rules.
func (c *contact) isSettled() bool { return !c.down && !c.starting.Running() }

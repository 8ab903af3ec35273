package cluster

import (
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/status"
)

var errStarting = &diagnosis.Problem{
	Kind:  diagnosis.Other,
	Cause: "the cluster refused this while it is not yet ready after an outage, when it may refuse what it will allow",
	Cure:  "Try again.",
}

// Health says whether a cluster is up, and whether its refusals are to be believed. It never changes: each probe
// of the Monitor makes the next.
//
//	up --- a probe fails ---> down --- a probe succeeds ---> starting --- the grace period ends ---> up
type Health struct {
	State status.ClusterState
	// DownSince is when the last outage began. It stays when that is over.
	DownSince time.Time

	err error
	// starting runs from the last probe that failed or, once the outage is over, from its end.
	starting grace.Timer
	// isReadyAgain is set once /readyz has passed since the last probe that failed. It is nil before any has.
	isReadyAgain *atomic.Bool
}

// Next returns the health after a probe that found the cluster in a state.
func (h *Health) Next(state status.ClusterState, gracePeriod time.Duration) *Health {
	next := *h
	next.State, next.err = state, nil
	if next.IsDown() || h.IsDown() {
		next.starting = grace.Timer{Period: gracePeriod}
		next.starting.Start()
	}
	if next.IsDown() {
		next.isReadyAgain = new(atomic.Bool) // so that a slow check of readiness can't close a later outage
	}
	if next.IsDown() && !h.IsDown() {
		next.DownSince = time.Now()
	}
	return &next
}

// IsDown reports whether the cluster can't be reached.
func (h *Health) IsDown() bool { return h.State == status.ClusterDown }

// IsSettled reports whether the cluster is up, and has been for the grace period.
// A server that is starting refuses everybody until it has read its RBAC rules.
func (h *Health) IsSettled() bool { return !h.IsDown() && !h.starting.Running() }

// IsStale reports whether an outage has lasted longer than a limit, of which zero is none.
func (h *Health) IsStale(limit time.Duration) bool {
	return h.IsDown() && limit > 0 && time.Since(h.DownSince) > limit
}

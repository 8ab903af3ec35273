package cluster

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// readinessTimeout is short, because requests wait for it during an outage.
const readinessTimeout = time.Second

var errStarting = &diagnosis.Problem{
	Kind:  diagnosis.Other,
	Cause: "the cluster refused this while it is not yet ready after an outage, when it may refuse what it will allow",
	Cure:  "Try again.",
}

// startup knows when a server may be starting: from an outage until its /readyz passes,
// and at most for a grace period after the outage.
type startup struct {
	client kube.Client
	period time.Duration

	// outage is nil while refusals are believed.
	outage    atomic.Pointer[outage]
	readiness singleflight.Group
}

// outage is never changed once it is stored, so that a slow readiness check can't close a later one.
type outage struct {
	over bool
	// grace runs from the last probe that failed or, once the outage is over, from its end.
	grace grace.Timer
}

// note is told the outcome of each probe.
func (s *startup) note(down bool) {
	next := &outage{over: !down, grace: grace.Timer{Period: s.period}}
	next.grace.Start()
	last := s.outage.Load()
	switch {
	case down:
		s.outage.Store(next)
	case last != nil && !last.over:
		s.outage.CompareAndSwap(last, next)
	}
}

// check returns errStarting if the server may be starting. Concurrent callers share one request for /readyz.
func (s *startup) check(ctx context.Context) error {
	last := s.outage.Load()
	if last == nil {
		return nil
	}
	if !last.over || last.grace.Running() {
		_, err, _ := s.readiness.Do("", func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readinessTimeout)
			defer cancel()
			return nil, s.client.CheckReady(ctx, "", last.grace)
		})
		if err != nil {
			return errStarting
		}
	}
	s.outage.CompareAndSwap(last, nil)
	return nil
}

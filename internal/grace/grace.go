// Package grace decides when a refusal is to be believed.
//
// An API server that is starting answers 401, 403 and 404 for things that it will serve in a moment,
// and consumers act on those: Argo CD drops the kind. So a refusal that follows better answers,
// or an outage, counts only once a grace period has passed.
package grace

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Timer measures one grace period. It is a plain value, which its owner guards.
type Timer struct {
	Period time.Duration

	// started is zero while the timer is stopped.
	started time.Time
}

// Start begins the period, unless it has begun since the last Stop.
func (t *Timer) Start() {
	if t.started.IsZero() {
		t.started = time.Now()
	}
}

// Stop forgets the period, so that the next Start begins a whole one.
func (t *Timer) Stop() { t.started = time.Time{} }

// Observe times an unbroken run of refusals. Any other outcome, nil included, ends the run.
func (t *Timer) Observe(err error) {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok && diagnosis.IsRefusal(int(answer.ErrStatus.Code)) {
		t.Start()
	} else {
		t.Stop()
	}
}

// Running reports whether the period has begun and is not over: the server may be starting.
func (t Timer) Running() bool { return !t.started.IsZero() && time.Since(t.started) < t.Period }

// Expired reports whether the period has begun and is over: the refusals are to be believed.
func (t Timer) Expired() bool { return !t.started.IsZero() && !t.Running() }

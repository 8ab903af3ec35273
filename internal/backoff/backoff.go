// Package backoff spaces out retries.
package backoff

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	first = 100 * time.Millisecond
	// maxRetryAfter keeps a wild header from silencing a stream for good.
	maxRetryAfter = 5 * time.Minute
)

// Double returns the pause that follows the last one, which is zero at first.
func Double(last, least, most time.Duration) time.Duration { return min(max(2*last, least), most) }

// Backoff doubles a jittered delay up to Max.
type Backoff struct {
	Max time.Duration

	last time.Duration
}

// Next returns the delay after a failure. It is never shorter than the failure's Retry-After.
func (b *Backoff) Next(err error) time.Duration {
	b.last = Double(b.last, first, b.Max)
	delay := wait.Jitter(b.last/2, 1)
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		delay = max(delay, wait.Jitter(min(time.Duration(seconds)*time.Second, maxRetryAfter), 0.2))
	}
	return delay
}

// Reset goes back to the shortest delay.
func (b *Backoff) Reset() { b.last = 0 }

// Sleep waits, and reports false if ctx ended first.
func Sleep(ctx context.Context, delay time.Duration) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

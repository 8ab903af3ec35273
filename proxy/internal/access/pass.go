package access

import (
	"context"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
)

// maxHold is how long events wait for a decision, while the cluster is up, before their watch is unshared.
const maxHold = 3 * time.Second

// witnessWait is how long they wait for their stream's own watch to be accepted, before that is asked by a review.
const witnessWait = 200 * time.Millisecond

// pass is a permit that is renewed for as long as its watch is open.
type pass struct {
	lease
	checker  *Checker
	consumer *consumer
}

// Covers reports whether the consumer may be sent shared data that reached the proxy at that time.
func (l *pass) Covers(arrived time.Time) bool { return l.decision.Load().covers(arrived) }

// Await waits until the lease covers shared data that reached the proxy at that time, and reports true.
//
// If the cluster is up and no review succeeds within a few seconds, it unshares the watch and reports false:
// the data must not be sent, and will come again on the consumer's own credential. In an outage it goes on waiting.
func (l *pass) Await(ctx context.Context, arrived time.Time) (covered bool, err error) {
	extended, ticks := l.listen(), time.Tick(maxHold)
	defer time.AfterFunc(witnessWait, l.markAwaited).Stop()
	for !l.Covers(arrived) {
		select {
		case <-extended:
		case <-ticks:
			unshared := l.unshareUnlessCovered(arrived)
			if unshared {
				return false, nil
			}
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
	signal(extended) // for the next watch that shares the pass
	return true, nil
}

func (l *pass) listen() chan struct{} {
	l.consumer.mu.Lock()
	defer l.consumer.mu.Unlock()
	if l.extended == nil {
		l.extended = make(chan struct{}, 1)
	}
	return l.extended
}

func (l *pass) markAwaited() {
	l.consumer.mu.Lock()
	defer l.consumer.mu.Unlock()
	l.decision.Load().isAwaited = true
	signal(l.consumer.changed)
}

// unshareUnlessCovered holds the lock, so that a renewal's Share can't come before the Unshare that it undoes.
func (l *pass) unshareUnlessCovered(arrived time.Time) bool {
	l.consumer.mu.Lock()
	defer l.consumer.mu.Unlock()
	if l.Covers(arrived) || !l.consumer.health().IsSettled() {
		return false
	}
	if l.unshared = l.watch.Sharing != nil; l.unshared {
		l.watch.Sharing.Unshare(source.AccessUnknown)
	}
	return true
}

// Release ends the renewals. Call it once.
func (l *pass) Release() {
	l.consumer.release(&l.lease)
	l.checker.release(l.consumer)
}

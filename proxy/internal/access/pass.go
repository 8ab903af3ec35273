package access

import (
	"context"
	"time"
)

// maxHold is how long events wait for a decision, while the cluster is up, before their watch is unshared.
const maxHold = 3 * time.Second

// witnessWait is how long they wait for their stream's own watch to be accepted, before that is asked by a review.
const witnessWait = 200 * time.Millisecond

// pass is a permit that is renewed for as long as its watch is open.
type pass struct {
	lease
	renewer *renewer
	done    func()
}

// Covers reports whether the consumer may be sent shared data that reached the proxy at that time.
func (l *pass) Covers(arrived time.Time) bool { return l.decision.Load().covers(arrived) }

// Await waits until the lease covers shared data that reached the proxy at that time, and reports true.
//
// If the cluster is up and no review succeeds within a few seconds, it unshares the watch and reports false:
// the data must not be sent, and will come again on the consumer's own credential. In an outage it goes on waiting.
func (l *pass) Await(ctx context.Context, arrived time.Time) (covered bool, err error) {
	ticks := time.Tick(maxHold)
	defer time.AfterFunc(witnessWait, l.markAwaited).Stop()
	for !l.Covers(arrived) {
		select {
		case <-l.extended:
		case <-ticks:
			unshared := l.unshareUnlessCovered(arrived)
			if unshared {
				return false, nil
			}
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
	return true, nil
}

func (l *pass) markAwaited() {
	l.renewer.mu.Lock()
	defer l.renewer.mu.Unlock()
	l.decision.Load().isAwaited = true
	signal(l.renewer.changed)
}

// unshareUnlessCovered holds the lock, so that a renewal's Share can't come before the Unshare that it undoes.
func (l *pass) unshareUnlessCovered(arrived time.Time) bool {
	l.renewer.mu.Lock()
	defer l.renewer.mu.Unlock()
	if l.Covers(arrived) || !l.renewer.health().IsSettled() {
		return false
	}
	l.unshared = true
	l.watch.Unshare()
	return true
}

// Release ends the renewals. Call it once.
func (l *pass) Release() {
	l.renewer.release(&l.lease)
	l.done()
}

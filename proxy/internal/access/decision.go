package access

import (
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

// decision is the cluster's last "allowed" for one scope of one consumer. Its account's lock guards it, but for until.
type decision struct {
	scope scope
	// until is when the decision lapses. It covers the data that reached the proxy before then.
	until atomic.Pointer[time.Time]

	grant rbac.Grant
	// isMaster is set if the user may do anything, and isWitnessed if the cluster answered the consumer's own read.
	isMaster, isWitnessed bool
	// ownWatches counts the upstream watches that are open for it on the consumer's credential.
	ownWatches int
	// reviewed is when the last review that allowed it began.
	reviewed time.Time
	// confirmed is that or, if later, when the credential was last shown to be valid and unchanged.
	confirmed time.Time
	// expires is when it needs a new review, however often the credential is confirmed.
	expires time.Time
	// renewed is set once it has been reviewed a second time, or confirmed.
	renewed bool
	// doubted is when a change to RBAC was first seen that may have overturned it.
	doubted time.Time
	// void, if set, is why it must be reviewed before any further use, and voided since when.
	void   cause
	voided time.Time

	// leases are the open watches that depend on it. The rest is the state of its renewal for them.
	leases   map[*lease]struct{}
	renewing bool
	// isAwaited is set once events have been kept back for it.
	isAwaited bool
	retry     backoff.Backoff
	retryAt   time.Time
}

// covers reports whether data that reached the proxy at that time may be sent. It needs no lock.
func (d *decision) covers(arrived time.Time) bool { return !arrived.After(*d.until.Load()) }

// setUntil moves the lapse, and tells the watches if it has moved on.
func (d *decision) setUntil(until time.Time) {
	before := d.until.Swap(&until)
	if before != nil && until.After(*before) {
		for l := range d.leases {
			l.notify()
		}
	}
}

// revoke makes the decision cover nothing, until a review allows it again.
func (d *decision) revoke(now time.Time) {
	if d.void == "" {
		d.voided = now
	}
	d.void = causeRevoked
	d.setUntil(time.Time{})
}

// lapseAt ends the decision as an outage begins, since rights can change unseen in one.
// One whose watch the cluster keeps open on the consumer's own credential lasts until that ends.
func (d *decision) lapseAt(outage time.Time) {
	if d.void == "" && d.ownWatches == 0 {
		d.void, d.voided = causeOutage, outage
		d.setUntil(earlier(*d.until.Load(), outage))
	}
}

// hold makes the decision the one that the watch depends on.
func (d *decision) hold(l *lease) {
	if old := l.decision.Swap(d); old != nil {
		delete(old.leases, l)
	}
	if d.leases == nil {
		d.leases = map[*lease]struct{}{}
	}
	d.leases[l] = struct{}{}
	l.notify()
}

// end ends every watch that depends on the decision.
func (d *decision) end(why error) {
	for l := range d.leases {
		l.watch.End(why)
	}
	clear(d.leases)
}

// question returns what to ask for a new review. It is that of an open watch, since no decision keeps a token.
func (d *decision) question() (q Question, held bool) {
	for l := range d.leases {
		return l.question.at(d.scope), true
	}
	return q, false
}

// control is what a decision needs of an open watch. None of it may block.
type control struct {
	// End is given what the consumer is to be told when the right is lost: a Status, or io.EOF for a clean end.
	End func(error)
	// Sharing moves the watch to the consumer's own credential, where the cluster checks it, and back.
	// It is nil for a watch that can't move.
	Sharing read.Sharing
}

// lease is one open watch's hold on a decision, which may be a wider one than its own question needs.
type lease struct {
	question *Question
	watch    control
	decision atomic.Pointer[decision]

	// The account's lock guards the rest. extended is nil until the lease is first waited for, and then gets a value
	// when that may cover more than it did.
	extended chan struct{}
	// unshared is set while the watch is on its own credential for want of a decision.
	unshared bool
}

func (l *lease) notify() {
	signal(l.extended)
	if l.unshared && l.decision.Load().covers(time.Now()) {
		l.unshared = false
		l.watch.Sharing.Share()
	}
}

// signal leaves a value in a channel of capacity one, unless it has one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

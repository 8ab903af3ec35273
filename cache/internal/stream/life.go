package stream

import (
	"context"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// life is the stream's goroutine: it does each state's work, has the result judged, and moves to the next state.
type life struct {
	*Config
	usage    *Usage
	contents *contents
	mailbox  *mailbox
	loader   *loader
	verifier *verifier
	receiver *receiver
	judge    *judge

	// pause and listCause are those of the last verdict that had one.
	pause     time.Duration
	listCause string
}

// run returns why the stream ends: ErrGone, or ErrMoved when ctx has ended.
func (l *life) run(ctx context.Context) error {
	defer l.receiver.dropOpened()
	l.listCause = "start"
	for s := listing; s != stopped; {
		r := l.mailbox.during(ctx, s, func(ctx context.Context) result { return l.work(ctx, s) })
		if ctx.Err() != nil {
			return ErrMoved
		}
		decided := l.judge.decide(s, r, l.contents.view(), l.usage.isDemanded())
		l.record(s, decided)
		if s.isWatching() {
			l.receiver.markTried() // only now, so that whoever waits for it sees what came of it
		}
		s = next(s, decided.outcome)
	}
	return ErrGone
}

func (l *life) work(ctx context.Context, s state) result {
	wasSound := l.receiver.wasSound
	l.receiver.wasSound = false
	switch s {
	case listing:
		return l.loader.load(ctx, l.listCause)
	case verifying:
		v := l.contents.view()
		if wasSound || l.resumesFirst(v) {
			break
		}
		_, r := l.verifier.verify(ctx, v, nil)
		return r
	case watching, watchingBriefly:
		if l.Owner != nil && l.Owner.IsOneOff {
			l.usage.awaitReused(ctx)
		}
		return l.receiver.receive(ctx, s == watchingBriefly)
	case probing:
		return resultOf(l.Client.TryWatch(ctx))
	case unsharedBeforeList, unsharedBeforeProbe:
		backoff.Sleep(ctx, l.pause)
		l.usage.awaitWanted(ctx)
		l.awaitRoom(ctx)
	default:
		backoff.Sleep(ctx, l.pause)
	}
	return resultOf(nil)
}

// resumesFirst reports whether to watch again at once after a failure, as the stream's owner itself would.
// The list that follows a 410 is then the only check that the store needs. Otherwise the driftChecker makes one.
func (l *life) resumesFirst(v View) bool {
	return l.Owner != nil && v.Store != nil && v.IsFailing() && l.Tuning.DriftCheckInterval > 0 && !l.Client.HasWorkspacePath()
}

func (l *life) awaitRoom(ctx context.Context) {
	for !l.Budget.MayLoad(l.loadName()) {
		if !backoff.Sleep(ctx, cheapPause) {
			return
		}
	}
}

// record makes a verdict known to readers and to the user.
func (l *life) record(s state, decided verdict) {
	l.pause = decided.pause
	if decided.listCause != "" {
		l.listCause = decided.listCause
	}
	if decided.err != nil {
		l.recordFailure(s, decided)
	}
	switch v := l.contents.view(); {
	case decided.listExpired && v.IsBehind():
		l.contents.dropPast(v.Store, decided.err)
	case decided.unshared != "":
		l.contents.unshare(decided.unshared)
	case decided.outcome == failed:
		l.contents.answer() // whoever waits for a first list goes to the cluster
	}
}

func (l *life) recordFailure(s state, decided verdict) {
	fault := l.explain(s.verb(), decided.err)
	timedOut := kube.Code(decided.err) == 0 && fault.Kind == diagnosis.Timeout
	l.contents.update(func(v *View) {
		c := &v.contact
		if c.lost.IsZero() {
			c.lost = time.Now()
		}
		c.wentDead = c.wentDead || s.isWatching() && c.failure == nil && timedOut
		c.fault = fault
		// After a contradiction the cluster still answers, so requests wait for the list that follows.
		if decided.outcome != contradicted {
			c.failure = decided.err
		}
		v.counts.reconnects++
	})
	if decided.isFault {
		l.contents.faults.Fail(fault)
	}
}

package stream

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// tick is how late a time limit of a stream may be applied.
	tick = time.Second
	// driftRetry is the first wait after a check that proved nothing.
	driftRetry = 2 * time.Second
)

var errInconclusive = errors.New("the list failed, which proves nothing")

// driftChecker compares the store with a list, at intervals and whenever there is cause for suspicion.
// It finds events that were lost, and watches that are accepted and stay deaf. It has a goroutine of its own.
type driftChecker struct {
	*Config
	contents *contents
	mailbox  *mailbox
	verifier *verifier

	due   time.Time
	retry time.Duration
	// checkedAt is the store's head at the last check.
	checkedAt uint64
	// lists and suspectAt are those of the last view that was acted on.
	lists     uint64
	suspectAt time.Time
	// verifyAt and verifyRetry space out the checks of an unverified store that fail. They are apart from due,
	// since a probe may work while lists are throttled.
	verifyAt    time.Time
	verifyRetry time.Duration
}

func (d *driftChecker) run(ctx context.Context) {
	for d.Tuning.DriftCheckInterval > 0 && backoff.Sleep(ctx, tick) {
		v := d.contents.view()
		d.schedule(v)
		switch now := time.Now(); {
		case v.Store == nil || v.IsFailing():
		case !now.Before(d.due):
			d.check(ctx, v)
		case v.isUnverified() && !now.Before(d.verifyAt):
			d.verify(ctx, v.Store)
		}
	}
}

func (d *driftChecker) verify(ctx context.Context, st *store.Store) {
	if _, err := d.verifier.currentVersion(ctx, st); err == nil {
		d.verifyRetry = 0
		return
	}
	d.verifyRetry = backoff.Double(d.verifyRetry, driftRetry, d.Tuning.DriftCheckInterval)
	d.verifyAt = time.Now().Add(d.verifyRetry)
}

func (d *driftChecker) schedule(v View) {
	if v.counts.lists != d.lists {
		d.postpone()
	}
	if !v.suspectAt.IsZero() && !v.suspectAt.Equal(d.suspectAt) {
		d.due, d.checkedAt = v.suspectAt, 0
	}
	d.lists, d.suspectAt = v.counts.lists, v.suspectAt
}

func (d *driftChecker) postpone() {
	d.due, d.retry = time.Now().Add(wait.Jitter(d.Tuning.DriftCheckInterval*3/4, 1.0/3)), 0
}

func (d *driftChecker) check(ctx context.Context, v View) {
	st, head := v.Store, v.Store.Head()
	// If nothing has come since the last check the watch may be deaf, so the store is compared with the present.
	silent := head == d.checkedAt
	d.checkedAt = head
	difference := d.compare(ctx, st, silent)
	if errors.Is(difference, errInconclusive) {
		d.retry = backoff.Double(d.retry, driftRetry, d.Tuning.DriftCheckInterval)
		d.due = time.Now().Add(d.retry)
		return
	}
	d.postpone()
	switch {
	case difference == nil && !silent:
		// A watcher may be ahead of the store, at a version that a restore has undone.
		if head >= v.KnownVersion() {
			d.contents.noteVerified(v, head)
		}
	case difference == nil || d.contents.view().Store != st:
	case !silent:
		if r := d.contents.reset(st, difference); r.outcome == contradicted {
			d.mailbox.post(r)
		}
	case st.Head() == head:
		d.mailbox.post(outdatedBy("silence"))
	}
}

// compare returns how the store differs from a list at its own version, or at the present one.
func (d *driftChecker) compare(ctx context.Context, st *store.Store, withPresent bool) error {
	slot, err := d.Slots.take(ctx)
	if err != nil {
		return errInconclusive
	}
	defer slot.release()
	snapshot := st.Snapshot(&store.Filter{})
	if snapshot == nil {
		return errInconclusive
	}
	version := wire.FormatVersion(snapshot.Version)
	at, client := kube.Exactly(version), *d.Client
	if withPresent {
		at = nil
	}
	// Only a CRD can change objects under their versions while the server runs.
	if d.Resource.BuiltIn || d.Format.Shape != wire.Full {
		client.Accept, client.Query = wire.MetadataAccept, nil
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	loan := d.Budget.Lend(budget.Needed, giveUp)
	defer snapshot.Hold(loan)()
	comparison := st.Compare(snapshot)
	listed, err := client.Each(ctx, at, func(o *wire.Object) error {
		slot.noteProgress()
		comparison.Add(o)
		return nil
	})
	if err != nil || !withPresent && listed.ResourceVersion != version {
		return errInconclusive
	}
	d.Metrics.UpstreamLists.WithLabelValues(d.Name, "audit").Inc()

	mayBeMidway := !withPresent && snapshot.Midway && st.Head() == snapshot.Version
	difference := comparison.Difference()
	if difference != nil && mayBeMidway {
		return errInconclusive // more deletions of this version may be on their way
	}
	return difference
}

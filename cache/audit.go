package cache

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// suspectOutage is long enough for etcd to have been restored, and written past our version.
	suspectOutage = 3 * time.Second
	// auditRetry is the first wait after an audit that proved nothing.
	auditRetry = 2 * time.Second
	// definitionLag is how long a server may go on serving a CRD's old form.
	definitionLag = 2 * time.Second
)

var errInconclusive = errors.New("the list failed, which proves nothing")

// audits schedules the comparisons of a store with a list.
type audits struct {
	// due is zero while an audit runs, unless there is cause for another.
	due     time.Time
	running bool
	// version is the store's head at the last one.
	version uint64
	retry   time.Duration
}

func (a *audits) postpone(now time.Time, interval time.Duration) {
	a.due, a.retry = now.Add(wait.Jitter(interval*3/4, 1.0/3)), 0
}

// hasten has the store compared at its own version, no sooner than the given time.
func (a *audits) hasten(due time.Time) { a.due, a.version = due, 0 }

func (s *stream) startAuditLocked(now time.Time) {
	a := &s.audits
	if s.cache.tuning.DriftCheckInterval == 0 || a.running || now.Before(a.due) || !s.contact.lost.IsZero() {
		return
	}
	st, head := s.store, s.store.Head()
	silent := a.version == head
	a.running, a.due = true, time.Time{}
	s.cache.spawn(func() {
		finding := errInconclusive
		defer func() { s.finishAudit(st, head, silent, finding) }()
		finding = s.audit(st, silent)
	})
}

func (s *stream) finishAudit(st *store.Store, head uint64, silent bool, finding error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, interval, now := &s.audits, s.cache.tuning.DriftCheckInterval, time.Now()
	inconclusive := errors.Is(finding, errInconclusive)
	switch a.running = false; {
	case !a.due.IsZero():
	case inconclusive:
		a.retry = min(max(2*a.retry, auditRetry), interval)
		a.due, a.version = now.Add(a.retry), head
	default:
		a.postpone(now, interval)
		a.version = head
	}
	switch {
	case finding == nil || inconclusive || s.store != st:
	case !silent:
		s.resetLocked(finding)
	case st.Head() == head:
		s.relistLocked("silence")
	}
}

// audit compares the store with a list at its own version, and returns how they differ.
// If nothing has come since the last audit, it compares with the present: the watch may be deaf.
func (s *stream) audit(st *store.Store, silent bool) error {
	slot, err := s.cache.takeListSlot(s.ctx)
	if err != nil {
		return errInconclusive
	}
	defer slot.release()
	snapshot := st.Snapshot(&store.Filter{})
	if snapshot == nil {
		return errInconclusive
	}
	version := wire.FormatVersion(snapshot.Version)
	at, client := upstream.Exactly(version), *s.client
	if silent {
		at = nil
	}
	// Only a CRD can change objects under their versions while the server runs.
	if s.resource.BuiltIn || s.key.format.Shape != wire.Full {
		client.Accept, client.Query = wire.MetadataAccept, nil
	}
	page, err := client.List(s.ctx, at, func(_ int, items []*wire.Object) error {
		slot.noteProgress()
		st.Reuse(items)
		return nil
	})
	if err != nil || !silent && page.ResourceVersion != version {
		return errInconclusive
	}
	s.cache.opts.Metrics.UpstreamLists.WithLabelValues(s.cache.opts.Cluster, "audit").Inc()
	mayBeMidway := !silent && snapshot.Midway && st.Head() == snapshot.Version
	if err = st.Compare(snapshot, page.List); err != nil && mayBeMidway {
		return errInconclusive // more deletions of this version may be on their way
	}
	return err
}

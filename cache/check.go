package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// errReset is an attempt that ended because upstream contradicted the store.
var errReset = errors.New("the stream was found wrong, and is loading again")

// versions is what a stream knows of versions, beside its store's history.
type versions struct {
	// seen is the highest that the cluster has shown us outside the stream's watch.
	seen uint64
	// expired is the highest that the cluster has refused to watch from.
	expired uint64
	// A consumer at a version below trustedFrom may have got something wrong from us.
	trustedFrom uint64
	wasReset    bool
}

// renew begins afresh with a new store.
func (v *versions) renew(version uint64) {
	if v.wasReset {
		*v = versions{trustedFrom: version}
	}
}

func (s *stream) knownVersionLocked() uint64 {
	if s.store == nil {
		return 0
	}
	return max(s.versions.seen, s.store.Head())
}

func (s *stream) noteVersion(st *store.Store, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == st {
		s.versions.seen = max(s.versions.seen, version)
	}
}

// check asks for the cluster's current version, and acts on whatever shows that the store can't go on:
// a rewind, after which the server would accept our watch and stay silent, or a change to the CRD.
func (s *stream) check(st *store.Store) (uint64, error) {
	s.mu.Lock()
	known, hasDefinition := s.knownVersionLocked(), s.loaded.definition != upstream.Definition{}
	s.mu.Unlock()

	if hasDefinition {
		definition, err := s.client.Definition(s.ctx)
		if err == nil {
			err = s.compareDefinition(definition)
		}
		if err != nil && !upstream.IsRefusal(err) {
			return 0, err
		}
	}
	answer, err := s.client.CurrentVersion(s.ctx, nil)
	if err != nil {
		return 0, err
	}
	current := wire.ParseVersion(answer)
	if current == 0 {
		return 0, fmt.Errorf("%w: a list's version is %q", wire.ErrMalformed, answer)
	}
	if current < known {
		return 0, s.reset(st, fmt.Errorf("%w: from %d to %d", store.ErrRewound, known, current))
	}
	s.noteVersion(st, current)
	return current, nil
}

// compareDefinition returns errGone if the CRD has been deleted, and errRestart if the stream has to list again.
func (s *stream) compareDefinition(now upstream.Definition) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch before := s.loaded.definition; {
	case before == now || before == upstream.Definition{}:
		return nil
	case before.UID != now.UID:
		return errGone
	default:
		s.relistLocked("definition")
		return errRestart
	}
}

// currentVersion is check, shared by the requests that wait for it.
func (s *stream) currentVersion(ctx context.Context, st *store.Store) (uint64, error) {
	return s.checks.Do(ctx, st, func() (uint64, error) {
		version, err := s.check(st)
		if errors.Is(err, errGone) {
			s.cache.forget(s)
		}
		return version, err
	})
}

// reset gives up a store that upstream has contradicted, unless that has been done.
func (s *stream) reset(st *store.Store, contradiction error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == st {
		s.resetLocked(contradiction)
	}
	return errReset
}

func (s *stream) resetLocked(contradiction error) {
	cause := "drift"
	if errors.Is(contradiction, store.ErrRewound) {
		cause = "rewind"
	} else if errors.Is(contradiction, store.ErrContent) {
		cause = "content"
	}
	opts, resource := &s.cache.opts, s.client.GroupResource().String()
	opts.Metrics.Resets.WithLabelValues(opts.Cluster, resource, cause).Inc()
	opts.Log.Warn().Str("resource", resource).Str("cause", cause).Err(contradiction).Msg("reloading a stream; its watchers get 410 and list again")

	expired := apierrors.NewResourceExpired("watchproxy: list again: " + contradiction.Error())
	s.store.Interrupt(expired)
	s.dropStoreLocked(expired, cause)
	s.versions.wasReset = true
	s.answered = make(chan struct{})
}

// audits schedules the comparisons of a store with a list.
type audits struct {
	due     time.Time
	running bool
	// version is the store's head at the last one.
	version uint64
}

// suspectOutage is long enough for etcd to have been restored, and written past our version.
const suspectOutage = 3 * time.Second

func (a *audits) postpone(now time.Time, interval time.Duration) {
	a.due = now.Add(wait.Jitter(interval*3/4, 1.0/3))
}

func (a *audits) noteOutage(now time.Time, length time.Duration) {
	if length >= suspectOutage {
		a.due, a.version = now, 0
	}
}

func (s *stream) startAuditLocked(now time.Time) {
	interval := s.cache.tuning.DriftCheckInterval
	if interval == 0 || s.audits.running || now.Before(s.audits.due) || !s.contact.lost.IsZero() {
		return
	}
	st := s.store
	silent := s.audits.version == st.Head()
	s.audits.running, s.audits.version = true, st.Head()
	s.cache.spawn(func() {
		contradiction := s.audit(st, silent)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.audits.running = false
		s.audits.postpone(time.Now(), interval)
		switch {
		case contradiction == nil || s.store != st:
		case !silent:
			s.resetLocked(contradiction)
		case st.Head() == s.audits.version:
			s.relistLocked("silence")
		}
	})
}

// audit compares the store with a list at its own version. A list that fails proves nothing.
// If nothing has come since the last audit, it compares with the present: the watch may be deaf.
func (s *stream) audit(st *store.Store, silent bool) (contradiction error) {
	slot, err := s.cache.takeListSlot(s.ctx)
	if err != nil {
		return nil
	}
	defer slot.release()
	snapshot := st.Snapshot(&store.Filter{})
	if snapshot == nil {
		return nil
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
		return nil
	}
	s.cache.opts.Metrics.UpstreamLists.WithLabelValues(s.cache.opts.Cluster, "audit").Inc()
	return st.Compare(snapshot, page.List)
}

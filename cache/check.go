package cache

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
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
// a rewind, after which the server would accept our watch and stay silent, a change to the CRD, or a new workspace.
func (s *stream) check(st *store.Store) (uint64, error) {
	s.mu.Lock()
	known, hasDefinition := s.knownVersionLocked(), s.loaded.definition != upstream.Definition{}
	s.mu.Unlock()

	if hasDefinition {
		definition, err := s.client.Definition(s.ctx)
		if err == nil {
			err = s.compareDefinition(definition)
		}
		if err != nil && !kubeclient.IsRefusal(err) {
			return 0, err
		}
	}
	probe, err := s.client.Probe(s.ctx, nil)
	if err != nil {
		return 0, err
	}
	current := wire.ParseVersion(probe.ResourceVersion)
	if current == 0 {
		return 0, fmt.Errorf("%w: a list's version is %q", wire.ErrMalformed, probe.ResourceVersion)
	}
	if current < known {
		return 0, s.reset(st, fmt.Errorf("%w: from %d to %d", store.ErrRewound, known, current))
	}
	if len(probe.Items) > 0 && s.mayBeOrphaned(st) {
		return 0, s.relistOrphan(st)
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
		if err := s.vetReadiness(); err != nil {
			return 0, err
		}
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
	cause, trustedFrom := "drift", s.store.Head()+1
	if errors.Is(contradiction, store.ErrRewound) {
		cause, trustedFrom = "rewind", 0 // the head is now in the future
	} else if errors.Is(contradiction, store.ErrContent) {
		cause = "content"
	}
	opts, resource := &s.cache.opts, s.client.GroupResource().String()
	opts.Metrics.Resets.WithLabelValues(opts.Cluster, resource, cause).Inc()
	opts.Log.Warn().Str("resource", resource).Str("cause", cause).Err(contradiction).Msg("reloading a stream; its watchers get 410 and list again")

	expired := apierrors.NewResourceExpired("watchproxy: list again: " + contradiction.Error())
	s.store.Interrupt(expired)
	s.dropStoreLocked(expired, cause)
	s.versions = versions{trustedFrom: trustedFrom, wasReset: true}
	s.answered = make(chan struct{})
}

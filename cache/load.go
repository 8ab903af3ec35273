package cache

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// loaded is what came with a stream's last list.
type loaded struct {
	// began is when the list was asked for. The store has every write that finished before.
	began      time.Time
	definition upstream.Definition
	warnings   []string
	// bytes is the size of the list, or as much of it as fitted.
	bytes int64
}

// load lists the whole collection, and makes the store match.
func (s *stream) load(cause string) error {
	slot, err := s.cache.takeListSlot(s.ctx)
	if err != nil {
		return err
	}
	defer slot.release()

	s.mu.Lock()
	st, known := s.store, s.knownVersionLocked()
	s.mu.Unlock()
	// The CRD is read first: a change during the list must show as a change.
	definition, err := s.redescribe(cause)
	if err != nil {
		return err
	}
	result := loaded{began: time.Now(), definition: definition}
	claim := s.cache.opts.Budget.newClaim()
	defer claim.release()
	page, err := s.client.List(s.ctx, nil, func(attempt int, items []*wire.Object) error {
		slot.noteProgress()
		return claim.grow(attempt, unheldSize(st, items))
	})
	if err == nil {
		err = s.vet(page.List)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if result.bytes, result.warnings = claim.bytes, page.Warnings; err != nil {
		s.loaded.bytes = max(s.loaded.bytes, result.bytes)
		return err
	}
	s.cache.opts.Metrics.UpstreamLists.WithLabelValues(s.cache.opts.Cluster, cause).Inc()
	claim.release()
	return s.installLocked(page.List, known, result)
}

func unheldSize(st *store.Store, items []*wire.Object) (size int64) {
	if st != nil {
		return st.Reuse(items)
	}
	for _, o := range items {
		size += o.Size()
	}
	return size
}

// vet refuses a list that a store can't be built on.
func (s *stream) vet(list *wire.List) error {
	if list.Type.Format != s.key.format {
		return Miss(source.UnknownFormat)
	}
	version := wire.ParseVersion(list.ResourceVersion)
	if version == 0 {
		return Miss(source.OpaqueVersion)
	}
	for _, o := range list.Items {
		if o.Version == 0 || o.Version > version || o.Name == "" {
			return Miss(source.OpaqueVersion)
		}
	}
	return nil
}

func (s *stream) installLocked(list *wire.List, known uint64, result loaded) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	version := wire.ParseVersion(list.ResourceVersion)
	if s.store != nil {
		err := store.ErrRewound
		if version >= known {
			err = s.store.Replace(list)
		}
		if err != nil {
			s.resetLocked(err)
		}
	}
	if s.store == nil {
		s.store = store.New(list, store.Options{
			HistoryAge: s.cache.tuning.HistoryAge, HistoryBytes: s.cache.tuning.HistoryBytes,
			VersionsRepeat: s.client.VersionsRepeat(), Charge: s.cache.opts.Budget.charge, Confine: s.confine,
		})
		s.versions.renew(version)
	}
	s.position = upstream.At(list.ResourceVersion)
	redefined := s.counts.lists > 0 && s.loaded.definition != result.definition
	s.loaded, s.mustList = result, ""
	s.counts.lists++
	if s.noteListedLocked(); redefined {
		s.audits.hasten(time.Now().Add(definitionLag))
	}
	s.answerLocked()
	return nil
}

// redescribe returns the state of the resource's CRD, where the proxy may read it,
// or errGone if the resource is no longer the one that the stream began with.
func (s *stream) redescribe(cause string) (upstream.Definition, error) {
	if s.resource.BuiltIn {
		return upstream.Definition{}, nil
	}
	definition, err := s.client.Definition(s.ctx)
	if err != nil && !kubeclient.IsRefusal(err) {
		return definition, err
	}
	if cause == "start" && time.Since(s.resource.described) < time.Second {
		return definition, nil
	}
	if err == nil && errors.Is(s.compareDefinition(definition), errGone) {
		return definition, errGone
	}
	now, err := s.client.Discover(s.ctx)
	if err == nil && (now.Kind != s.resource.Kind || now.Namespaced != s.resource.Namespaced) {
		err = errGone
	}
	return definition, err
}

// slotPatience is how long a list may stall before it stops holding up the others.
const slotPatience = 5 * time.Second

// listSlot is the right to list. An API server's restart makes every stream want one at once.
type listSlot struct {
	free  func()
	timer *time.Timer
}

func (c *Cache) takeListSlot(ctx context.Context) (*listSlot, error) {
	select {
	case c.listSlots <- struct{}{}:
		free := sync.OnceFunc(func() { <-c.listSlots })
		return &listSlot{free, time.AfterFunc(slotPatience, free)}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *listSlot) noteProgress() { l.timer.Reset(slotPatience) }

func (l *listSlot) release() {
	l.timer.Stop()
	l.free()
}

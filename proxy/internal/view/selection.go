package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// selectionTimeout is how long a request waits for the namespaces to be listed.
const selectionTimeout = 10 * time.Second

func errNoNamespaces(cause any) error {
	return &diagnosis.Problem{
		Kind:  diagnosis.Unavailable,
		Cause: fmt.Sprintf("the view has a namespace-selector, and watchproxy can't read the namespaces (%v)", cause),
		Cure:  "Let watchproxy's own credential list and watch namespaces.",
	}
}

// selections follows the namespaces that views pick by their labels, from a view's first use until it is replaced.
type selections struct {
	*Options
	tasks *task.Group

	mu       sync.Mutex
	trackers map[*Definition]*tracker
}

// selection is what a tracker knows at one moment: the namespaces, why it can't know them, or nothing yet.
type selection struct {
	namespaces *query.Namespaces
	err        error
	// since is the cluster's version from which on the namespaces have been these.
	serial, since uint64
	// over is closed when the next selection has taken this one's place.
	over chan struct{}
}

func (s *selection) outdated() (bool, <-chan struct{}) { return isClosed(s.over), s.over }

// tracker has the latest selection of one view.
type tracker struct{ latest atomic.Pointer[selection] }

// publish is for one goroutine at a time.
func (t *tracker) publish(next selection) {
	last := t.latest.Load()
	next.serial, next.over = last.serial+1, make(chan struct{})
	t.latest.Store(&next)
	close(last.over)
}

func (s *selections) await(ctx context.Context, d *Definition) (*selection, error) {
	t, err := s.trackerOf(d)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, selectionTimeout)
	defer cancel()
	for {
		now := t.latest.Load()
		if now.namespaces != nil || now.err != nil {
			return now, now.err
		}
		select {
		case <-now.over:
		case <-ctx.Done():
			return nil, errNoNamespaces("they are still being listed")
		}
	}
}

func (s *selections) trackerOf(d *Definition) (*tracker, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.Rules().HasCredential:
		return nil, errNoNamespaces("it has no credential for this cluster")
	case s.trackers[d] != nil:
		return s.trackers[d], nil
	}
	t := &tracker{}
	t.latest.Store(&selection{over: make(chan struct{})})
	started := s.tasks.TryGo(func() {
		defer s.retire(d, t)
		ctx, stop := context.WithCancel(s.tasks.Context())
		defer stop()
		defer context.AfterFunc(d.Replaced, stop)()
		s.keepFollowing(ctx, d, t)
	})
	if !started {
		return nil, errOvertaken
	}
	s.trackers[d] = t
	return t, nil
}

func (s *selections) retire(d *Definition, t *tracker) {
	t.publish(selection{err: errOvertaken})
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.trackers, d)
}

func (s *selections) keepFollowing(ctx context.Context, d *Definition, t *tracker) {
	selector, _ := query.ParseSelector(d.settings.NamespaceSelector, "") // the catalog has validated it
	retry := backoff.Backoff{Max: s.Rules().Settings.Streams.MaxBackoff}
	for ctx.Err() == nil {
		err := s.follow(ctx, selector, t)
		if t.latest.Load().namespaces != nil {
			retry.Reset()
			t.publish(selection{})
		} else {
			t.publish(selection{err: errNoNamespaces(err)})
		}
		backoff.Sleep(ctx, retry.Next(nil))
	}
}

// follow publishes each set of namespaces, until the watch ends.
func (s *selections) follow(ctx context.Context, selector query.Selector, t *tracker) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	// A streaming list, which shares its stream with the consumers'.
	r := read.Request{Accept: wire.MetadataAccept, Caller: s.Own.Alone(end)}
	r.GroupVersionResource = namespacesResource.WithVersion("v1")
	r.Options = query.Options{
		Watch: true, Selector: selector, Bookmarks: true,
		SendInitialEvents: new(true), Match: metav1.ResourceVersionMatchNotOlderThan,
	}
	r.Preference, _ = wire.Negotiate(r.Accept, true)
	watcher, err := s.Cache.Watch(ctx, r)
	if err != nil {
		return err
	}
	defer watcher.Close()
	names, isWhole := map[string]bool{}, false
	for batch := new(wire.Batch); ; {
		if err := watcher.Next(ctx, batch); err != nil {
			return err
		}
		var changed *wire.Object
		for _, event := range batch.Events() {
			switch {
			case event.Type == watch.Added:
				names[event.Object.Name] = true
			case event.Type == watch.Deleted:
				delete(names, event.Object.Name)
			case event.Type == watch.Bookmark && !isWhole: // the first one ends the initial events
				isWhole = true
			default:
				continue
			}
			changed = event.Object
		}
		batch.Reset()
		if isWhole && changed != nil {
			picked := query.NewNamespaces(slices.Collect(maps.Keys(names))...)
			t.publish(selection{namespaces: picked, since: changed.Version})
		}
	}
}

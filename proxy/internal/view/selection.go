package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// selectionPatience is how long a request waits for the namespaces to be listed.
const selectionPatience = 10 * time.Second

func errNoNamespaces(cause any) error {
	return &diagnosis.Problem{
		Kind:  diagnosis.Unavailable,
		Cause: fmt.Sprintf("the view has a namespace-selector, and watchproxy can't read the namespaces (%v)", cause),
		Cure:  "Let watchproxy's own credential list and watch namespaces.",
	}
}

// Selections follows the namespaces that views pick by their labels, from a view's first use until it is replaced.
type Selections struct {
	// Watch opens a streaming list of the Namespaces that a selector picks. It is nil if the proxy has no credential.
	Watch      func(context.Context, query.Selector) (*cache.Watcher, error)
	MaxBackoff time.Duration
	// Panicked is told of a follower that panics, on its goroutine.
	Panicked func(cause any)

	mu        sync.Mutex
	followers map[*Definition]*follower
	stopped   bool
	running   sync.WaitGroup
}

// selection is what a follower knows at one moment: the namespaces, why it can't know them, or nothing yet.
type selection struct {
	namespaces *query.Namespaces
	err        error
	// since is the cluster's version from which on the namespaces have been these.
	serial, since uint64
	// over is closed when the next selection has taken this one's place.
	over chan struct{}
}

func (s *selection) outdated() (bool, <-chan struct{}) { return isClosed(s.over), s.over }

type follower struct {
	latest atomic.Pointer[selection]
	stop   context.CancelFunc
}

// publish is for one goroutine at a time.
func (f *follower) publish(next selection) {
	last := f.latest.Load()
	next.serial, next.over = last.serial+1, make(chan struct{})
	f.latest.Store(&next)
	close(last.over)
}

// Run waits for ctx to end, and then stops the followers and waits for them.
func (s *Selections) Run(ctx context.Context) {
	<-ctx.Done()
	s.mu.Lock()
	s.stopped = true
	for _, f := range s.followers {
		f.stop()
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Selections) await(ctx context.Context, d *Definition) (*selection, error) {
	f, err := s.followerOf(d)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, selectionPatience)
	defer cancel()
	for {
		now := f.latest.Load()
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

func (s *Selections) followerOf(d *Definition) (*follower, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.Watch == nil:
		return nil, errNoNamespaces("it has no credential for this cluster")
	case s.stopped:
		return nil, ErrOvertaken
	case s.followers[d] != nil:
		return s.followers[d], nil
	case s.followers == nil:
		s.followers = map[*Definition]*follower{}
	}
	ctx, stop := context.WithCancel(d.Replaced)
	f := &follower{stop: stop}
	f.latest.Store(&selection{over: make(chan struct{})})
	s.followers[d] = f
	s.running.Go(func() {
		defer s.retire(d, f)
		s.keepFollowing(ctx, d, f)
	})
	return f, nil
}

// retire must be deferred.
func (s *Selections) retire(d *Definition, f *follower) {
	if cause := recover(); cause != nil {
		s.Panicked(cause)
	}
	f.stop()
	f.publish(selection{err: ErrOvertaken})
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.followers, d)
}

func (s *Selections) keepFollowing(ctx context.Context, d *Definition, f *follower) {
	selector, _ := query.ParseSelector(d.settings.NamespaceSelector, "") // the catalog has validated it
	retry := backoff.Backoff{Max: s.MaxBackoff}
	for ctx.Err() == nil {
		err := s.follow(ctx, selector, f)
		if f.latest.Load().namespaces != nil {
			retry.Reset()
			f.publish(selection{})
		} else {
			f.publish(selection{err: errNoNamespaces(err)})
		}
		backoff.Sleep(ctx, retry.Next(nil))
	}
}

// follow publishes each set of namespaces, until the watch ends.
func (s *Selections) follow(ctx context.Context, selector query.Selector, f *follower) error {
	watcher, err := s.Watch(ctx, selector)
	if err != nil {
		return err
	}
	defer watcher.Close()
	names, isWhole := map[string]bool{}, false
	for {
		batch, err := watcher.Next()
		if err != nil {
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
			f.publish(selection{namespaces: picked, since: changed.Version})
		}
	}
}

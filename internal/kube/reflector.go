package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// maxCopyBytes bounds a Reflector's list, far above what a cluster's roles or a namespace's Secrets come to.
	maxCopyBytes = 256 << 20
	// maxEmptyWatches is how many watches in a row may end at once with nothing before the version is taken
	// to have expired. Some gateways make that of a 410.
	maxEmptyWatches = 3
)

var errCopyTooLarge = fmt.Errorf("%w: a list is larger than %d MiB", wire.ErrMalformed, maxCopyBytes>>20)

// Copy is what a Reflector keeps current. Its objects are decoded from JSON.
type Copy[T any] interface {
	// Replace takes a whole list. Objects may have come and gone unseen before it.
	Replace(objects []*T, version uint64)
	// Apply takes an event that is no bookmark.
	Apply(watch.EventType, *T)
	// SetState is called when a watch opens, and when an attempt to list and watch is over.
	SetState(State)
}

// State is how a Reflector fares.
type State struct {
	Watching bool
	// Err is why the request with that Verb failed. It is nil after a watch that merely ended or was cut.
	Verb string
	Err  error
	// Refused is set once a 401, 403 or 404 is believed. A list comes before the next event.
	Refused bool
}

// Reflector lists a small collection and then watches it. It lists again only when it can't resume.
// One goroutine at a time uses it.
type Reflector[T any] struct {
	Client *CollectionClient
	Copy   Copy[T]
	// MaxBackoff bounds the pause after a failure that may soon pass, and RefusedPause is that after one that won't.
	MaxBackoff, RefusedPause time.Duration
	// Grace is how long a server that has accepted a watch must refuse to be believed.
	Grace time.Duration

	// position is nil while a list is needed.
	position *Position
	// isSound is set while the position needs no check.
	isSound, everWatched bool
	empties              int
}

// Run follows the collection until ctx ends.
func (r *Reflector[T]) Run(ctx context.Context) {
	retry, slowRetry := backoff.Backoff{Max: r.MaxBackoff}, backoff.Backoff{Max: r.RefusedPause}
	refusals := grace.Timer{Period: r.Grace}
	for ctx.Err() == nil {
		state, lasted, err := r.listAndWatch(ctx)
		refusals.Observe(err)
		if lasted {
			retry.Reset()
			slowRetry.Reset()
		}
		pause := retry.Next(err)
		switch {
		case Code(err) == http.StatusGone, r.empties >= maxEmptyWatches, errors.Is(err, errUndecodable):
			r.position, r.empties = nil, 0
			pause = slowRetry.Next(err) // which grows while lists don't help
		case IsRefusal(err) && (!r.everWatched || refusals.Expired()):
			r.position, state.Refused, pause = nil, true, r.RefusedPause
		case IsAnswer(err) && !r.everWatched:
			pause = slowRetry.Next(err) // kcp's root, outside any workspace, answers 500 for ever
		}
		r.Copy.SetState(state)
		backoff.Sleep(ctx, pause)
	}
}

// listAndWatch makes one watch, after a list if one is needed. It reports whether the watch lasted, and why it ended.
func (r *Reflector[T]) listAndWatch(ctx context.Context) (state State, lasted bool, err error) {
	if err := r.findStart(ctx); err != nil {
		return State{Verb: "list", Err: err}, false, err
	}
	w, err := r.Client.Watch(ctx, r.position, false)
	if errors.Is(err, ErrOver) {
		return State{}, true, nil
	}
	if err != nil {
		return State{Verb: "watch", Err: err}, false, err
	}
	defer w.Close()
	r.everWatched = true
	r.Copy.SetState(State{Watching: true})

	opened, from := time.Now(), r.position.ResourceVersion()
	err = r.applyEvents(w)
	lasted, r.isSound = time.Since(opened) >= Settled, w.WasSound(err)
	r.empties++
	if lasted || r.position.ResourceVersion() != from {
		r.empties = 0
	}
	if errors.Is(err, wire.ErrMalformed) {
		state = State{Verb: "watch", Err: err}
	}
	return state, lasted, err
}

func (r *Reflector[T]) findStart(ctx context.Context) error {
	defer func() { r.isSound = false }()
	if r.position == nil {
		return r.List(ctx)
	}
	if r.isSound {
		return nil
	}
	// After a restore of etcd, a watch from our version would be accepted, and stay silent.
	current, err := r.Client.CurrentVersion(ctx)
	if err != nil || wire.ParseVersion(current) >= r.position.version() {
		return err
	}
	r.position = nil
	return r.List(ctx)
}

// List fills the copy once. A Run that follows begins with the watch.
func (r *Reflector[T]) List(ctx context.Context) error {
	var objects []*T
	size := 0
	page, err := r.Client.Each(ctx, nil, func(o *wire.Object) error {
		if size += o.Len(); size > maxCopyBytes {
			return errCopyTooLarge
		}
		object, err := decode[T](o)
		objects = append(objects, object)
		return err
	})
	if err != nil {
		return err
	}
	if page.ResourceVersion == "" {
		return fmt.Errorf("%w: a list has no version", wire.ErrMalformed)
	}
	r.position, r.isSound = At(page.ResourceVersion), true
	r.Copy.Replace(objects, r.position.version())
	return nil
}

func (r *Reflector[T]) applyEvents(w *Watch) error {
	for {
		event, err := w.Next()
		if errors.Is(err, ErrRenewed) || err == nil && event.Type == watch.Bookmark {
			continue
		}
		if err != nil {
			return err
		}
		object, err := decode[T](event.Object)
		if err != nil {
			return err
		}
		r.Copy.Apply(event.Type, object)
	}
}

// errUndecodable leaves the position past an event that the copy never got, so only a list can mend it.
var errUndecodable = fmt.Errorf("%w: an object is not of its kind", wire.ErrMalformed)

// decode drops the decoder's error, which may quote a Secret.
func decode[T any](o *wire.Object) (*T, error) {
	object := new(T)
	if o.Decode(object) != nil {
		return nil, fmt.Errorf("%w: %q", errUndecodable, o.Key)
	}
	return object, nil
}

package multicluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// maxRetry is the longest wait for a member that fails, and maxRefusedRetry for one that refuses.
	maxRetry, maxRefusedRetry = 4 * time.Second, 30 * time.Second
	// soundWatch is how long a watch must have lasted for its end to be no sign of a fault.
	soundWatch = 10 * time.Second
	// maxUnsentBytes is how far a member reads ahead of the consumer. A larger event keeps the memory that its
	// member was charged for reading it, until it has been sent.
	maxUnsentBytes = 32 << 10
)

// connection is an open watch of one member.
type connection struct {
	// state is the list that the watch goes on from. It is nil if the watch resumes.
	state *listing
	watch read.Watch
	// ctx is the one that the watch was opened with.
	ctx context.Context
}

// update is what a memberWatch has to tell. It has an event, an error, or else says that the member is connected.
type update struct {
	member Member
	event  wire.Event
	// from makes the event's object the fleet's.
	from *listing
	// position is the version from which to resume after the event.
	position string
	// state is set when the member is connected for the first time.
	state *listing
	// sent, if set, is to be closed once the event has been.
	sent chan struct{}
	// err says why the member is missing. A 410 is final.
	err error
}

// memberWatch keeps up a watch of one member, as a careful consumer would.
type memberWatch struct {
	fan     *fan
	request read.Request
	member  Member
	// version is where the watch resumes. It is "" while the consumer has none of the member's objects.
	version string
	// deleted has the UIDs of the deletions that a resume from there would bring again.
	deleted []string
}

// connect opens a watch. It takes the initial state from a list, since a watch can't resume among initial events.
func (f *memberWatch) connect(ctx context.Context, listAt string) (c connection, header http.Header, err error) {
	version := f.version
	if version == "" {
		c.state, header, err = f.list(ctx, listAt)
		if err != nil {
			return connection{}, nil, err
		}
		version = c.state.ResourceVersion
	}
	r := listOf(f.request, version)
	r.Watch, r.Bookmarks, r.Accept = true, true, f.request.Accept
	c.watch, err = f.member.Reader.Watch(ctx, r)
	if err != nil {
		if c.state != nil {
			c.state.free()
		}
		return connection{}, nil, f.judge(err)
	}
	f.version, c.ctx = version, ctx
	if header == nil {
		header = http.Header{"Warning": c.watch.Status().Warnings}
	}
	return c, header, nil
}

func (f *memberWatch) list(ctx context.Context, version string) (*listing, http.Header, error) {
	state, header, err := f.fan.list(ctx, f.member, listOf(f.request, version))
	if err == nil && (state.ResourceVersion == "" || state.ResourceVersion == "0") {
		state.free()
		return nil, nil, errors.New("its list has no resourceVersion to watch from")
	}
	return state, header, err
}

// judge returns a 410 for a failure after which the consumer's objects of this member can't be kept up to date.
func (f *memberWatch) judge(err error) error {
	switch {
	case f.version == "" && isExpired(err):
		return errors.New(err.Error()) // the consumer has nothing yet, so the next list will do
	case f.version != "" && !isMissing(err):
		return apierrors.NewResourceExpired(err.Error()) // a list would no longer have them
	default:
		return err
	}
}

// run goes on from the first attempt to connect, until the fan is closed or the member's position has expired.
func (f *memberWatch) run(attempt reply[connection], updates chan<- update) {
	ctx := f.fan.ctx
	tell := func(u update) bool {
		u.member = f.member
		select {
		case updates <- u:
		case <-ctx.Done():
			return false
		}
		if u.sent != nil {
			select {
			case <-u.sent:
			case <-ctx.Done():
			}
		}
		return !isExpired(u.err) && ctx.Err() == nil
	}
	retry := backoff.Backoff{}
	for {
		err := attempt.err
		if err == nil {
			began := time.Now()
			err = f.follow(attempt.value, tell)
			if time.Since(began) > soundWatch {
				retry.Reset()
			}
		}
		attempt.release()
		if err != nil && !tell(update{err: err}) {
			return
		}
		retry.Max = maxRetry
		if kube.IsRefusal(err) || errors.Is(err, errNoRoom) {
			retry.Max = maxRefusedRetry
		}
		if !backoff.Sleep(ctx, retry.Next(err)) {
			return
		}
		attempt = f.reconnect()
		if attempt.err == nil && !tell(update{state: attempt.value.state}) {
			attempt.value.watch.Close()
			return
		}
	}
}

// reconnect has a longer limit than the first attempt, since nobody waits for it.
func (f *memberWatch) reconnect() reply[connection] {
	connect := func(ctx context.Context, _ Member) (connection, http.Header, error) { return f.connect(ctx, "") }
	return askOne(f.fan, f.member, maxTimeout, connect)
}

// follow passes events on until the watch ends. It returns nil for an end or a cut, which need not be faults.
func (f *memberWatch) follow(c connection, tell func(update) bool) (err error) {
	defer f.fan.contain(f.member, &err)
	defer c.watch.Close()
	from, unsent := &listing{qualifier: qualifierOf(f.member)}, 0
	for batch := new(wire.Batch); ; batch.Reset() {
		cause := c.watch.Next(c.ctx, batch)
		if cause != nil {
			bookmark, failure := read.Ending(c.watch, batch, cause)
			if failure != nil {
				return f.judge(failure)
			}
			if bookmark != nil {
				batch.Add(watch.Bookmark, bookmark, time.Time{})
			}
		}
		for _, event := range batch.Events() {
			if event.Object.ResourceVersion == "" {
				return fmt.Errorf("%w: an event has no resourceVersion", wire.ErrMalformed)
			}
			if !f.advance(event) {
				continue
			}
			u := update{event: event, from: from, position: f.version}
			if unsent += event.Object.Len(); unsent > maxUnsentBytes {
				u.sent, unsent = make(chan struct{}), 0
			}
			if !tell(u) {
				return nil
			}
		}
		if cause != nil {
			return nil
		}
	}
}

// advance moves the version past an event, and reports false if the event has been passed on before.
//
// Nothing says when the deletions that share a version are over, and a watch from that version would miss the rest.
// So the version stays below theirs until something later comes.
func (f *memberWatch) advance(event wire.Event) bool {
	o := event.Object
	version, midway := o.ResourceVersion, kube.TraitsOf(f.request.Resource).VersionsRepeat && event.Type == watch.Deleted && o.Version > 1
	if midway {
		version = wire.FormatVersion(max(o.Version-1, wire.ParseVersion(f.version)))
	}
	if version != f.version {
		f.version, f.deleted = version, nil
	}
	if midway && o.UID != "" {
		if slices.Contains(f.deleted, o.UID) {
			return false
		}
		f.deleted = append(f.deleted, o.UID)
	}
	return true
}

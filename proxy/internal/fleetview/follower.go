package fleetview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// maxRetry is the longest wait for a member that fails, and maxRefusedRetry for one that refuses.
	maxRetry, maxRefusedRetry = 4 * time.Second, 30 * time.Second
	// soundWatch is how long a watch must have lasted for its end to be no sign of a fault.
	soundWatch = 10 * time.Second
)

// connection is an open watch of one member.
type connection struct {
	// state is the list that the watch goes on from. It is nil if the watch resumes.
	state *listing
	body  io.ReadCloser
}

// update is what a follower has to tell. It has an event, an error, or else says that the member is connected.
type update struct {
	member Member
	event  wire.Event
	// position is the version from which to resume after the event.
	position string
	// state is set when the member is connected for the first time.
	state *listing
	// err says why the member is missing. A 410 is final.
	err error
}

// follower keeps up a watch of one member, as a careful consumer would.
type follower struct {
	x      *exchange
	member Member
	// version is where the watch resumes. It is "" while the consumer has none of the member's objects.
	version string
	// deleted has the UIDs of the deletions that a resume from there would bring again.
	deleted []string
}

// connect opens a watch. It takes the initial state from a list, since a watch can't resume among initial events.
func (f *follower) connect(ctx context.Context, listAt string) (c connection, header http.Header, err error) {
	version := f.version
	if version == "" {
		c.state, header, err = f.list(ctx, listAt)
		if err != nil {
			return connection{}, nil, err
		}
		version = c.state.ResourceVersion
	}
	request := f.x.call()
	request.values.Set("watch", "true")
	request.values.Set("allowWatchBookmarks", "true")
	request.values.Set("resourceVersion", version)
	response, err := f.x.fan.open(ctx, f.member, request) //nolint:bodyclose // the connection's
	if err != nil {
		if c.state != nil {
			c.state.free()
		}
		return connection{}, nil, f.judge(err)
	}
	f.version, c.body = version, response.Body
	if header == nil {
		header = response.Header
	}
	return c, header, nil
}

func (f *follower) list(ctx context.Context, version string) (*listing, http.Header, error) {
	request := f.x.call()
	request.accept = wire.ListAccept(request.accept)
	if version != "" {
		request.values.Set("resourceVersion", version)
	}
	state, header, err := readList(ctx, f.x.fan, f.member, request)
	if err == nil && (state.ResourceVersion == "" || state.ResourceVersion == "0") {
		state.free()
		return nil, nil, errors.New("its list has no resourceVersion to watch from")
	}
	return state, header, err
}

// judge returns a 410 for a failure after which the consumer's objects of this member can't be kept up to date.
func (f *follower) judge(err error) error {
	switch {
	case f.version == "" && isExpired(err):
		return errors.New(err.Error()) // the consumer has nothing yet, so the next list will do
	case f.version != "" && apierrors.IsNotFound(err):
		return apierrors.NewResourceExpired(err.Error()) // the last deletions may have been missed
	default:
		return err
	}
}

// run goes on from the first attempt to connect, until the fan is closed or the member's position has expired.
func (f *follower) run(attempt reply[connection], updates chan<- update) {
	ctx := f.x.fan.ctx
	tell := func(u update) bool {
		u.member = f.member
		select {
		case updates <- u:
			return !isExpired(u.err)
		case <-ctx.Done():
			return false
		}
	}
	retry := backoff.Backoff{}
	for {
		err := attempt.err
		if err == nil {
			began := time.Now()
			err = f.follow(attempt.value.body, tell)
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
			return
		}
	}
}

// reconnect has a longer limit than the first attempt, since nobody waits for it.
func (f *follower) reconnect() reply[connection] {
	connect := func(ctx context.Context, _ Member) (connection, http.Header, error) { return f.connect(ctx, "") }
	return askOne(f.x.fan, f.member, maxPatience, connect)
}

// follow passes events on until the watch ends. It returns nil for an end or a cut, which need not be faults.
func (f *follower) follow(body io.ReadCloser, tell func(update) bool) (err error) {
	defer f.x.fan.contain(f.member, &err)
	defer func() { _ = body.Close() }()
	events := (&wire.Decoder{Encoding: wire.JSON}).Events(body)
	defer events.Close()
	for {
		event, err := events.Next()
		switch {
		case errors.Is(err, wire.ErrMalformed):
			return err
		case err != nil:
			return nil
		case event.Type == watch.Error:
			return f.judge(&apierrors.StatusError{ErrStatus: *event.Status})
		case event.Object.ResourceVersion == "":
			return fmt.Errorf("%w: an event has no resourceVersion", wire.ErrMalformed)
		}
		if !f.advance(event) {
			continue
		}
		event.Object = event.Object.Annotated(clusterAnnotation, f.member.Name)
		if !tell(update{event: event, position: f.version}) {
			return nil
		}
	}
}

// advance moves the version past an event, and reports false if the event has been passed on before.
//
// Nothing says when the deletions that share a version are over, and a watch from that version would miss the rest.
// So the version stays below theirs until something later comes.
func (f *follower) advance(event wire.Event) bool {
	o := event.Object
	version, midway := o.ResourceVersion, f.x.versionsRepeat && event.Type == watch.Deleted && o.Version > 1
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

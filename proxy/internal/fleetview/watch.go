package fleetview

import (
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

const (
	// bookmarkInterval is how soon a bookmark follows a change. Only from a bookmark can a consumer resume.
	bookmarkInterval = time.Second
	// queuedUpdates lets events gather into batches while one is being written.
	queuedUpdates = 64
	// maxProbes bounds how long events wait while the type of bookmarks is sought.
	maxProbes = 3
)

// errEnd ends a watch cleanly, with a final bookmark.
var errEnd = errors.New("the watch is over")

// serveWatch merges the watches of the members. Each member's events keep their order.
func serveWatch(x *exchange) error {
	at := positions{}
	var err error
	if x.options.HasVersion() {
		at, err = parsePositions(x.options.ResourceVersion, x.r.Members)
	}
	if !x.options.Resumes() {
		at = positions{} // the present state is as new as any version
	}
	var followers map[string]*follower
	var first replies[connection]
	if err == nil {
		followers, first = connectAll(x, at)
		err = failureOfRead(first)
	}
	if err != nil && !isExpired(err) {
		return err
	}

	events, openErr := openEvents(x, first.warnings())
	if openErr != nil {
		return nil
	}
	defer events.Close()
	out := newMerger(events, x.r.Members, at, x.options.Bookmarks)
	if err == nil {
		err = out.begin(first, &x.options)
	}
	if err == nil {
		err = follow(x, out, followers, first)
	}
	out.end(err)
	return nil
}

func connectAll(x *exchange, at positions) (map[string]*follower, replies[connection]) {
	followers := map[string]*follower{}
	for _, m := range x.r.Members {
		followers[m.Name] = &follower{x: x, member: m, version: at[m.Name]}
	}
	listAt := ""
	if x.options.ResourceVersion == "0" {
		listAt = "0"
	}
	connect := func(ctx context.Context, m Member) (connection, http.Header, error) {
		return followers[m.Name].connect(ctx, listAt)
	}
	// client-go sends a watch's lifetime as its timeout too, so that may only shorten the wait.
	first := gather(x.fan, min(defaultPatience, patienceFor(x.options.RequestTimeout)), connect)
	for i, r := range first {
		if errors.Is(r.err, errNoRoom) {
			first[i].err = errors.New(r.err.Error()) // it joins when the others' state has been sent
		}
	}
	return followers, first
}

// openEvents sends the headers, over HTTP or as a WebSocket's handshake.
func openEvents(x *exchange, warnings []string) (deliver.Events, error) {
	if x.r.Header.Get("Upgrade") == "" {
		return deliver.OpenHTTP(x.w, wire.JSON, warnings)
	}
	socket := x.socket
	socket.Refuse = func(err error) { x.w.Refuse(source.BadRequest, apierrors.NewBadRequest(err.Error())) }
	socket.Gone = x.fan.cancel
	return socket.Open(x.w, x.r.Request, wire.JSON, warnings)
}

// follow passes the members' updates on until the watch is over, and returns why it is.
func follow(x *exchange, out *merger, followers map[string]*follower, first replies[connection]) error {
	if out.bookmarks && out.typ == nil {
		out.learn(probeType(x, first.answered()))
	}
	updates := make(chan update, queuedUpdates)
	for _, r := range first {
		x.fan.tasks.Go(func() { followers[r.Name].run(r, updates) })
	}
	var timeout <-chan time.Time
	if x.options.Timeout > 0 {
		timeout = time.After(x.options.Timeout)
	}
	ticks := time.Tick(bookmarkInterval)
	for {
		var err error
		select {
		case u := <-updates:
			err = out.apply(u)
		case <-ticks:
			out.markIfChanged()
		case <-timeout:
			err = errEnd
		case <-x.fan.ctx.Done():
			err = errEnd
		}
		if err == nil && (len(updates) == 0 || out.batch.Full()) {
			err = out.flush()
		}
		if err != nil {
			return err
		}
	}
}

// probeType returns the type that bookmarks need, for a watch that has resumed and so has seen no object.
// If it returns nil, bookmarks wait for a member's first event.
func probeType(x *exchange, connected replies[connection]) *wire.Type {
	c := x.call()
	c.accept = wire.ListAccept(c.accept)
	c.values.Set("limit", "1")
	list := func(ctx context.Context, m Member) (*listing, http.Header, error) { return readList(ctx, x.fan, m, c) }
	for _, r := range connected[:min(len(connected), maxProbes)] {
		if probe := askOne(x.fan, r.Member, downPatience, list); probe.err == nil {
			probe.value.free()
			return probe.value.Type
		}
	}
	return nil
}

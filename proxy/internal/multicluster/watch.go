package multicluster

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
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

// Watch merges the watches of the members. Each member's events keep their order.
func (f reader) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	status := read.Status{Head: read.Head{Encoding: wire.JSON}, Source: source.Proxy, Reason: source.Fleet}
	at := positions{}
	if r.HasVersion() {
		var err error
		if at, err = parsePositions(r.ResourceVersion, f.members); err != nil {
			return read.Ended(status, err), nil
		}
	}
	if !r.Resumes() {
		at = positions{} // the present state is as new as any version
	}
	w := &merged{
		fan: f.newFan(ctx, f.members), merger: newMerger(f.members, at, r.Bookmarks),
		updates: make(chan update, queuedUpdates), ticks: time.Tick(bookmarkInterval),
	}
	watches, first := w.connectAll(f, r, at)
	for _, attempt := range first {
		w.fan.tasks.Go(func() { watches[attempt.Name].run(attempt, w.updates) })
	}
	status.Warnings = first.warnings()
	w.status = status
	err := failureOfRead(first)
	if err == nil && r.SendInitialEvents != nil && *r.SendInitialEvents && !f.allowsPartial {
		err = first.incomplete() // a streaming list is a list
	}
	if err == nil {
		err = w.begin(first, &r.Options)
	}
	if err == nil {
		err = w.awaitTurn(ctx, first.answered())
	}
	if err != nil {
		w.Close()
		if isExpired(err) {
			return read.Ended(status, err), nil
		}
		return nil, err
	}
	if r.Bookmarks && w.typ == nil {
		w.learn(w.probeType(watches, first.answered()))
	}
	return w, nil
}

// merged is one watch of the fleet.
type merged struct {
	*merger
	fan     *fan
	status  read.Status
	updates chan update
	ticks   <-chan time.Time
	// over is why the watch ends, once what is pending has been given.
	over error
}

// awaitTurn takes one for the initial state, until that has been sent.
func (w *merged) awaitTurn(ctx context.Context, connected replies[connection]) error {
	size := 0
	for _, next := range w.pending {
		if next.Object != nil {
			size += next.Object.Len()
		}
	}
	listed := slices.IndexFunc(connected, func(r reply[connection]) bool { return r.value.state != nil })
	if listed < 0 {
		return nil
	}
	release, err := connected[listed].AwaitTurn(ctx, size)
	if err == nil {
		context.AfterFunc(w.fan.ctx, release)
		w.pending = append(w.pending, step{free: release})
	}
	return err
}

func (w *merged) connectAll(f reader, r read.Request, at positions) (map[string]*memberWatch, replies[connection]) {
	watches := map[string]*memberWatch{}
	for _, m := range w.members {
		watches[m.Name] = &memberWatch{fan: w.fan, request: f.requestTo(m, r), member: m, version: at[m.Name]}
	}
	listAt := ""
	if r.ResourceVersion == "0" {
		listAt, w.fan.acceptsOld = "0", true
	}
	connect := func(ctx context.Context, m Member) (connection, http.Header, error) {
		return watches[m.Name].connect(ctx, listAt)
	}
	// client-go sends a watch's lifetime as its timeout too, so that may only shorten the wait.
	first := gather(w.fan, min(defaultTimeout, timeoutFor(r.RequestTimeout)), connect)
	for i, r := range first {
		if errors.Is(r.err, errNoRoom) {
			first[i].err = errors.New(r.err.Error()) // it joins when the others' state has been sent
		}
	}
	return watches, first
}

// probeType returns the type that bookmarks need, for a watch that has resumed and so has seen no object.
// If it returns nil, bookmarks wait for a member's first event.
func (w *merged) probeType(watches map[string]*memberWatch, connected replies[connection]) *wire.Type {
	list := func(ctx context.Context, m Member) (*listing, http.Header, error) {
		r := listOf(watches[m.Name].request, "")
		r.Limit = 1
		return w.fan.list(ctx, m, r)
	}
	for _, attempt := range connected[:min(len(connected), maxProbes)] {
		if probe := askOne(w.fan, attempt.Member, downTimeout, list); probe.err == nil {
			probe.value.free()
			return probe.value.Type
		}
	}
	return nil
}

func (w *merged) Next(ctx context.Context, batch *wire.Batch) error {
	w.noteSent()
	for w.fill(batch) && !batch.Full() && w.over == nil && (batch.Len() == 0 || len(w.updates) > 0) {
		if batch.Len() == 0 {
			w.noteSent()
		}
		select {
		case u := <-w.updates:
			w.over = w.apply(u)
		case <-w.ticks:
			w.markIfChanged()
		case <-ctx.Done():
			w.over = context.Cause(ctx)
		}
	}
	if batch.Len() > 0 {
		return nil
	}
	return w.over
}

func (w *merged) Bookmark() (*wire.Object, error) {
	if len(w.pending) > 0 {
		return nil, nil
	}
	return w.bookmark(false), nil
}

func (w *merged) Status() read.Status { return w.status }
func (w *merged) Close()              { w.fan.close() }

// Package session answers GETs and lists that name no version from a live stream, without asking the cluster.
//
// Such an answer holds every write that this cache has seen answered, and is no older than any GET or list
// that it has seen answered. Other writes may be missing for as long as the stream lags.
//
// To keep to that, every answer raises its resource's floor before its consumer sees it. A read that
// the stream can't show to be above the floor is a source.Miss.
package session

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/cache/internal/lister"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// tick is how late a round may start.
const tick = 250 * time.Millisecond

// Session stands before the lister of one cluster. It passes on the reads of other resources,
// and those that name a version. It is safe for concurrent use.
type Session struct {
	resources settings.Resources
	streams   *registry.Registry
	lists     *lister.Lister
	table     *recordTable
}

// New starts nothing.
func New(resources settings.Resources, streams *registry.Registry, lists *lister.Lister) *Session {
	return &Session{resources: resources, streams: streams, lists: lists, table: newRecordTable()}
}

// ExpectUnseenWrites has reads forwarded until any write that began before the session is over. Call it before use.
func (s *Session) ExpectUnseenWrites() {
	s.table.forgotten = floor{unknownUntil: time.Now().Add(writeTimeout)}
}

// follows reports whether session reads may show the objects of a resource, under that name or another.
func (s *Session) follows(resource schema.GroupResource) bool {
	resource = stored(resource)
	return s.resources.Match(resource) || resource == coreEvents && s.resources.Match(newEvents)
}

// covers reports whether a request is a session read. None under a kcp prefix is, since one workspace has many.
func (s *Session) covers(r *registry.Request) bool {
	return r.ResourceVersion == "" && r.Continue == "" && r.Prefix == "" && s.resources.Match(r.GroupResource())
}

// noteCached raises the floor to a version that the cache is about to show, since another stream may lag.
func (s *Session) noteCached(r *registry.Request, resourceVersion string) {
	if !s.follows(r.GroupResource()) {
		return
	}
	f := fact{objectName: objectName{namespace: r.Namespace}, floor: floor{version: wire.ParseVersion(resourceVersion)}}
	if r.Prefix != "" {
		f.floor = floor{unknownUntil: time.Now()}
	}
	s.table.note(r.GroupResource(), f)
}

// Observe returns a transport that raises the floors by the answers which pass through it.
func (s *Session) Observe(next http.RoundTripper) http.RoundTripper {
	if len(s.resources) == 0 {
		return next
	}
	return observer{s, next}
}

type observer struct {
	session *Session
	next    http.RoundTripper
}

func (o observer) RoundTrip(r *http.Request) (*http.Response, error) {
	x, matters := newForwarded(r)
	response, err := o.next.RoundTrip(r)
	if matters && o.session.follows(x.GroupResource()) {
		f, shown := x.shows(response)
		if shown {
			o.session.table.note(x.GroupResource(), f)
		}
	}
	return response, err
}

// Run brings streams up to their floors until ctx ends, and then waits for its rounds.
func (s *Session) Run(ctx context.Context, onPanic func(cause any)) {
	rounds := task.NewGroup(onPanic)
	defer rounds.Wait()
	defer rounds.Stop()
	for len(s.resources) > 0 && backoff.Sleep(ctx, tick) {
		s.table.each(func(resource schema.GroupResource, rec *record) {
			if len(rec.schedule.streams) == 0 {
				return
			}
			streams := rec.schedule.startRound(rec.canSettle(time.Now()))
			if len(streams) > 0 {
				rounds.Go(func() { s.catchUp(ctx, resource, streams) })
			}
		})
	}
}

// catchUp is one round: it finds out the versions that aren't known, and has the streams that are behind moved on.
func (s *Session) catchUp(ctx context.Context, resource schema.GroupResource, streams []*stream.Stream) {
	var highest floor
	var unsettled bool
	s.table.with(resource, func(rec *record) { highest, unsettled = rec.of(""), rec.canSettle(time.Now()) })
	asked := false
	for _, each := range streams {
		v := each.View()
		if !v.Live() {
			continue
		}
		// A floor above all that the cluster is known to have reached may be from before a restore.
		if !asked && (unsettled || highest.version > v.KnownVersion()) {
			asked, highest = true, s.settle(ctx, resource, each, v)
		}
		if v.Store.Head() < highest.version {
			each.DrawBookmark()
		}
	}
}

// settle returns the resource's highest floor, once the cluster has been asked for its version.
func (s *Session) settle(ctx context.Context, resource schema.GroupResource, by *stream.Stream, v stream.View) floor {
	asked := time.Now()
	version, err := by.CurrentVersion(ctx, v.Store)
	var highest floor
	s.table.with(resource, func(rec *record) {
		if err == nil {
			rec.settle(version, asked)
		}
		highest = rec.of("")
	})
	return highest
}

package session

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/lister"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// moment is how long after a write its event is still worth waiting for.
	moment = 200 * time.Millisecond
	// recheck is how soon a held list notices that its floor has been settled.
	recheck = 50 * time.Millisecond
)

var errBehind = source.Miss(source.BehindSession)

// List answers a list. Every error is a source.Miss.
func (s *Session) List(ctx context.Context, r *registry.Request) (page *lister.Page, err error) {
	read := s.begin(r, s.lists.Readable)
	switch {
	case read == nil:
		page, err = s.lists.List(ctx, r) // which starts the stream
	case r.Unchecked:
		err = registry.ErrUnchecked
	default:
		page, err = read.list(ctx)
	}
	if err == nil {
		s.noteCached(r, page.ResourceVersion)
	}
	return page, err
}

// MayGet reports whether Get could answer the request, or would start a stream for the next. It looks at no object.
func (s *Session) MayGet(r *registry.Request) bool {
	return s.covers(r) || r.ResourceVersion == "0" && s.lists.MayHold(r)
}

// Get answers a GET of the object that the request's selector names. Every error is a source.Miss.
func (s *Session) Get(ctx context.Context, r *registry.Request) (page *lister.Page, err error) {
	read := s.begin(r, s.lists.Holder)
	switch {
	case read != nil:
		page, err = read.get(ctx)
	case s.covers(r):
		err = s.startStream(ctx, r)
	case r.ResourceVersion == "0":
		page, err = s.getAnyVersion(r)
	default:
		err = source.Miss(source.SingleObject)
	}
	if err == nil {
		s.noteCached(r, page.Items[0].ResourceVersion)
	}
	return page, err
}

func (s *Session) getAnyVersion(r *registry.Request) (*lister.Page, error) {
	holder := s.lists.Holder(r)
	if holder == nil {
		return nil, source.Miss(source.NotHeld)
	}
	return s.lists.Get(holder, r)
}

// startStream is for the consumers, such as Flux, that never list or watch. This GET doesn't wait for it.
func (s *Session) startStream(ctx context.Context, r *registry.Request) error {
	collection := *r
	collection.Selector = query.Selector{}
	started, err := s.streams.Hold(ctx, &collection)
	if err != nil {
		return err
	}
	defer started.Release()
	if why := started.View().Unshared; why != "" {
		return source.Miss(why)
	}
	return source.Miss(source.StreamDown)
}

// read is one session read, of a store that was live when it arrived.
type read struct {
	*Session
	request *registry.Request
	stream  *stream.Stream
	store   *store.Store
}

// begin returns nil unless the request is a session read, and has a live stream.
func (s *Session) begin(r *registry.Request, choose func(*registry.Request) *stream.Stream) *read {
	if !s.covers(r) {
		return nil
	}
	readable := choose(r)
	if readable == nil {
		return nil
	}
	v := readable.View()
	if !v.Live() || v.MayLag() {
		return nil
	}
	readable.Want()
	rd := &read{s, r, readable, v.Store}
	rd.withRecord(func(rec *record) { rec.schedule.use(readable) })
	return rd
}

func (rd *read) withRecord(use func(*record)) { rd.table.with(rd.request.GroupResource(), use) }

func (rd *read) minimum() (b minimum) {
	rd.withRecord(func(rec *record) { b = rec.minimumFor(rd.request.Namespace) })
	return b
}

// attempt makes an answer at a version or later, and returns with it all the objects that it or its later pages show.
type attempt func(version uint64) (*lister.Page, []*wire.Object, error)

// answer tries until the stream is above the floor and shows no suspect, for as long as an event may be on its way.
func (rd *read) answer(ctx context.Context, try attempt) (*lister.Page, error) {
	f := rd.minimum()
	if !f.isKnown() || !rd.store.Await(ctx, f.version, time.Until(f.raised.Add(moment))) {
		rd.withRecord(func(rec *record) { rec.schedule.wanted = true })
		return nil, errBehind
	}
	for deadline := time.Now().Add(moment); ; {
		page, shown, err := try(f.version)
		if err != nil {
			return nil, err
		}
		var suspected time.Time
		rd.withRecord(func(rec *record) { suspected, f = rec.suspectedSince(shown), rec.renew(f) })
		version := wire.ParseVersion(page.ResourceVersion)
		switch {
		case page.Reason != source.Shared || !f.isKnown():
			return nil, errBehind
		case suspected.IsZero() && version >= f.version:
			rd.withRecord(func(rec *record) { rec.schedule.noteHit() })
			page.Reason = source.Session
			return page, nil
		case !suspected.IsZero() && suspected.Add(moment).Before(deadline):
			deadline = suspected.Add(moment)
		}
		if time.Now().After(deadline) || !rd.store.Await(ctx, max(version+1, f.version), time.Until(deadline)) {
			return nil, errBehind
		}
	}
}

func (rd *read) get(ctx context.Context) (*lister.Page, error) {
	return rd.answer(ctx, func(uint64) (*lister.Page, []*wire.Object, error) {
		page, err := rd.lists.Get(rd.stream, rd.request)
		if err != nil {
			return nil, nil, err
		}
		return page, page.Items, nil
	})
}

func (rd *read) list(ctx context.Context) (*lister.Page, error) {
	rd.hold(ctx)
	page, err := rd.answer(ctx, func(version uint64) (*lister.Page, []*wire.Object, error) {
		return rd.listAt(ctx, version)
	})
	if errors.Is(err, errBehind) {
		rd.withRecord(func(rec *record) { rec.schedule.noteListMiss() })
	}
	return page, err
}

// hold waits for the stream while the lists of the resource are held, so that none raises the floor meanwhile.
func (rd *read) hold(ctx context.Context) {
	timeout := rd.request.RequestTimeout
	if timeout > 0 && timeout < 2*starvation || !kube.TraitsOf(rd.request.Resource).HasWatchCache {
		return // the cluster must have half of a time-out, and Events get no bookmark to wait for
	}
	for {
		f := rd.minimum()
		if f.isKnown() && rd.store.Head() >= f.version || f.unknownUntil.After(time.Now()) {
			return
		}
		var until time.Time
		rd.withRecord(func(rec *record) { until = rec.schedule.holdLists() })
		if time.Now().After(until) || !backoff.Sleep(ctx, recheck) {
			return
		}
	}
}

// listAt asks the lister for a list that is not older than a version, which it pages as it would any.
func (rd *read) listAt(ctx context.Context, version uint64) (*lister.Page, []*wire.Object, error) {
	versioned := *rd.request
	versioned.ResourceVersion = wire.FormatVersion(max(version, 1))
	versioned.Match = metav1.ResourceVersionMatchNotOlderThan
	// The later pages aren't at hand, but they are among what the store holds at the same version.
	const tries = 3
	for range tries {
		page, err := rd.lists.List(ctx, &versioned)
		if err != nil {
			return nil, nil, err
		}
		if page.Continue == "" || !rd.hasSuspects() {
			return page, page.Items, nil
		}
		all := rd.store.Snapshot(&store.Filter{Namespace: rd.request.Namespace})
		if all != nil && wire.FormatVersion(all.Version) == page.ResourceVersion {
			return page, all.Objects, nil
		}
	}
	return nil, nil, errBehind
}

func (rd *read) hasSuspects() (has bool) {
	rd.withRecord(func(rec *record) { has = len(rec.suspects) > 0 })
	return has
}

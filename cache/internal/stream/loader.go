package stream

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// freshDescription is how long after discovery a stream's first list need not ask it again.
	freshDescription = time.Second
	// resumeGather is how long a stream that a resuming watcher has started waits for others.
	resumeGather = 50 * time.Millisecond
)

// loader lists the whole collection, and makes the store match. No part of a list is ever served.
type loader struct {
	*Config
	contents *contents
	verifier *verifier
	receiver *receiver
	tasks    *task.Group

	mu sync.Mutex
	// oldest is the oldest version that a watcher has come to resume from, or zero. Only the first list uses it.
	oldest uint64
}

func (l *loader) beginBy(version uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.oldest = min(cmp.Or(l.oldest, version), version)
}

func (l *loader) oldestVersion() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.oldest
}

// load takes the metric's word for why the list is needed.
func (l *loader) load(ctx context.Context, cause string) result {
	if !l.Budget.MayLoad(l.loadName()) {
		return resultOf(source.Miss(source.CacheFull))
	}
	if err := l.verifier.checkReady(ctx, l.contents.view()); err != nil {
		return resultOf(err)
	}
	slot, err := l.takeSlot(ctx)
	if err != nil {
		return resultOf(err)
	}
	defer slot.release()

	before := l.contents.view()
	known := before.KnownVersion()
	// The CRD is read first: a change during the list must show as a change.
	definition, r := l.describe(ctx, before)
	if r.outcome != succeeded {
		return r
	}
	l.receiver.dropOpened()
	listed := lastList{began: time.Now(), definition: definition}
	var page kube.Page
	switch isFirst := before.counts.lists == 0 && before.contact.failure == nil; {
	case isFirst && l.Owner != nil:
		page, err = l.listAsOwner(ctx, slot, &listed)
	case isFirst:
		page, listed.behindUntil = l.listPast(ctx, slot)
	}
	if listed.position == nil {
		l.receiver.dropOpened()
	}
	switch {
	case page.List != nil || err != nil:
	case !l.Budget.MayLoad(l.loadName()):
		err = source.Miss(source.CacheFull)
	case l.Owner != nil:
		page, err = l.list(ctx, url.Values{"limit": l.Owner.listQuery()["limit"]}, before.Store, slot)
	default:
		page, err = l.list(ctx, nil, before.Store, slot)
	}
	if err != nil {
		return resultOf(err)
	}
	l.Metrics.UpstreamLists.WithLabelValues(l.Name, cause).Inc()
	listed.warnings, listed.position = page.Warnings, cmp.Or(listed.position, kube.At(page.ResourceVersion))
	return l.install(page.List, known, listed)
}

// listAsOwner gets the state that the owner's first read begins from. With no page and no error, an ordinary list must.
func (l *loader) listAsOwner(ctx context.Context, slot *listSlot, listed *lastList) (page kube.Page, err error) {
	switch first := l.Owner.First; {
	case first.Resumes():
		at := kube.Exactly(first.ResourceVersion)
		at["limit"] = nil
		if page, err = l.list(ctx, at, nil, slot); err == nil && page.ResourceVersion == first.ResourceVersion {
			listed.began, listed.mayLag = time.Time{}, true
			return page, nil
		}
	case first.Watch && l.mayStream():
		if page, err = l.streamList(ctx, slot); err == nil {
			listed.position = l.receiver.opened.Position()
			return page, nil
		}
		if code := kube.Code(err); code == http.StatusUnprocessableEntity && l.Resource.BuiltIn {
			l.noStreamingLists.Store(true)
		}
	default:
		if listed.mayLag = l.Owner.IsOneOff; first.ResourceVersion == "0" {
			listed.began = time.Time{}
		}
		return l.list(ctx, l.Owner.listQuery(), nil, slot)
	}
	if kube.IsRefusal(err) || errors.Is(err, source.Miss(source.CacheFull)) {
		return kube.Page{}, err
	}
	return kube.Page{}, nil
}

// mayStream reports whether a streaming list is worth trying. A Table's columns come only with a list.
func (l *loader) mayStream() bool {
	return l.Client.Traits().HasWatchCache && !l.Client.HasWorkspacePath() && l.Format.Shape != wire.Table &&
		!l.noStreamingLists.Load()
}

// streamList leaves its watch with the receiver.
func (l *loader) streamList(ctx context.Context, slot *listSlot) (kube.Page, error) {
	watching, hangUp := context.WithCancel(l.tasks.Context())
	defer context.AfterFunc(ctx, hangUp)()
	return l.claim(nil, slot, func(visit kube.Visit) (page kube.Page, err error) {
		l.receiver.hangUp = hangUp
		if page, l.receiver.opened, err = l.Client.StreamList(watching, visit); err == nil && l.Resource.BuiltIn {
			page.Type = page.Type.AsBuiltIn()
		}
		return page, err
	})
}

// takeSlot lets the list of one name pass the large ones, and an owner's list go when its own would have.
func (l *loader) takeSlot(ctx context.Context) (*listSlot, error) {
	if l.Client.Selector.Pinned(query.NameField) != "" || l.Owner != nil && l.contents.view().counts.lists == 0 {
		return NewListSlots(1).take(ctx)
	}
	return l.Slots.take(ctx)
}

// listPast lists at exactly the oldest version that watchers resume from, so that the stream's own
// watch brings them all up to date. It returns the cluster's version too, or nothing if that can't be had.
func (l *loader) listPast(ctx context.Context, slot *listSlot) (kube.Page, uint64) {
	if l.oldestVersion() == 0 {
		return kube.Page{}, 0
	}
	backoff.Sleep(ctx, resumeGather)
	answer, _ := l.Client.CurrentVersion(ctx) // the ordinary list reports what is wrong
	current, oldest := wire.ParseVersion(answer), l.oldestVersion()
	if oldest >= current {
		return kube.Page{}, 0
	}
	page, err := l.list(ctx, kube.Exactly(wire.FormatVersion(oldest)), nil, slot)
	if err != nil || wire.ParseVersion(page.ResourceVersion) != oldest {
		return kube.Page{}, 0
	}
	return page, current
}

// describe returns the state of the resource's CRD, where the proxy may read it.
// It ends the stream if the resource is no longer the one that it began with.
func (l *loader) describe(ctx context.Context, v View) (kube.Definition, result) {
	if l.Resource.BuiltIn || l.Owner != nil { // an owner is told of a change by the early end of its watch
		return kube.Definition{}, resultOf(nil)
	}
	definition, err := l.Client.Definition(ctx)
	before := v.lastList.definition
	switch {
	case err != nil && !kube.IsRefusal(err):
		return definition, resultOf(err)
	case v.counts.lists == 0 && time.Since(l.Described) < freshDescription:
		return definition, resultOf(nil)
	case err == nil && before.UID != "" && before.UID != definition.UID:
		return definition, result{outcome: ended}
	}
	now, err := l.Client.Discover(ctx)
	if err == nil && (now.Kind != l.Resource.Kind || now.Namespaced != l.Resource.Namespaced) {
		return definition, result{outcome: ended}
	}
	return definition, resultOf(err)
}

// list gathers the objects for the store. Those that it holds unchanged are not held twice.
func (l *loader) list(ctx context.Context, at url.Values, held *store.Store, slot *listSlot) (kube.Page, error) {
	return l.claim(held, slot, func(visit kube.Visit) (kube.Page, error) { return l.Client.List(ctx, at, visit) })
}

// claim finds room for the objects that get shows it, and checks that they make a store.
func (l *loader) claim(held *store.Store, slot *listSlot, get func(kube.Visit) (kube.Page, error)) (kube.Page, error) {
	claim := l.Budget.NewLoad(l.loadName())
	defer claim.Release()
	count, isLarge := counting(claim, held, slot), false
	page, err := get(func(first bool, o *wire.Object) (*wire.Object, error) {
		o, err := count(first, o)
		if !isLarge && claim.Size() > largeLoad {
			isLarge = true
			l.contents.update(func(v *View) { v.loadIsLarge = true })
		}
		return o, err
	})
	if err != nil {
		return page, err
	}
	claim.NoteFit()
	return page, validateList(page.List, l.Format)
}

// counting claims each object of a list as it comes, and gives the list up at the first that doesn't fit.
func counting(claim *budget.Claim, held *store.Store, slot *listSlot) kube.Visit {
	return func(first bool, o *wire.Object) (*wire.Object, error) {
		slot.noteProgress()
		if first {
			claim.Release()
		}
		o, fresh := held.Reuse(o)
		if !claim.Grow(fresh) {
			return nil, source.Miss(source.CacheFull)
		}
		return o, nil
	}
}

// validateList refuses a list that a store can't be built on.
func validateList(list *wire.List, format wire.Format) error {
	if list.Type.Format != format {
		return source.Miss(source.UnknownFormat)
	}
	version := wire.ParseVersion(list.ResourceVersion)
	if version == 0 {
		return source.Miss(source.OpaqueVersion)
	}
	for _, o := range list.Items {
		if o.Version == 0 || o.Version > version || o.Name == "" {
			return source.Miss(source.OpaqueVersion)
		}
	}
	return nil
}

// install logs the gap between the store and the list or, with no store or one that the list
// contradicts, makes a new one. The cluster had reached the known version before the list began.
func (l *loader) install(list *wire.List, known uint64, listed lastList) result {
	old := l.contents.view().Store
	if old != nil {
		if err := l.CheckLag(wire.ParseVersion(list.ResourceVersion), known); err != nil {
			return resultOf(err)
		}
		err := store.ErrRewound
		if wire.ParseVersion(list.ResourceVersion) >= known {
			err = old.Replace(list)
		}
		if err != nil {
			l.contents.reset(old, err)
			old = nil
		}
	}
	st := old
	if st == nil {
		st = store.New(list, l.storeOptions(l.tasks))
	}
	if !l.contents.install(old, st, listed) {
		st.End(ErrMoved)
		return outdatedBy("retry")
	}
	return resultOf(nil)
}

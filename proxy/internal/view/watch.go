package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

// Watch narrows one watch of the whole collection, and ends it with 410 when the scope changes.
func (v reader) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	s, err := v.begin(ctx, r)
	if err != nil {
		return nil, err
	}
	if r.Resumes() && !s.entry.accepts(wire.ParseVersion(r.ResourceVersion), s.currentVersion(ctx)) {
		head := read.Head{Encoding: r.Preference.Encoding}
		return read.Ended(read.Status{Head: head, Source: source.Proxy, Reason: source.ViewChanged}, ErrChanged), nil
	}
	if err := s.checkCoversList(); err != nil {
		return nil, err
	}
	m, err := s.join()
	if err != nil {
		return nil, err
	}
	permit := s.permits
	s.scope, s.permits = m.scope, nil // so that the watch keeps no copy of its own
	whole, err := s.open(ctx)
	if err != nil {
		m.leave()
		return nil, err
	}
	w := &narrowed{monitor: m}
	if s.scope.isWhole {
		w.Watch = s.Access.Gate(whole, lostRight{r.Caller}, permit[0])
	} else {
		w.Watch = m.parts.Gate(permitted{whole, m})
	}
	w.unfollow = context.AfterFunc(m.ctx, func() { r.Caller.End(context.Cause(m.ctx)) })
	return w, nil
}

// checkCoversList refuses a watch that goes on from a list, and would be deaf to a part of it. An informer then
// lists again and again, as it would directly. The bindings tell that even where another replica gave the list.
func (s *scoped) checkCoversList() error {
	if s.definition != nil || !s.request.Resumes() || s.scope.isWhole || s.scope.OfNamespaces {
		return nil
	}
	where, watchable := "", s.scope.bindings
	if listed := s.ledger.last(s.scope.reader, "list"); listed != nil {
		where = beyond(listed.allowed, s.scope.allowed)
	} else if listable := watchable.For("list"); listable != nil && listable.IsExact && !s.scope.inDoubt() {
		where = beyond(namespacesOf(listable), namespacesOf(watchable))
	}
	if where == "" {
		return nil
	}
	return apierrors.NewForbidden(s.request.GroupResource(), "", fmt.Errorf("this consumer may list it in %s and may not "+
		"watch it there, so the view %q can't keep its list current: grant both verbs, or neither", where, s.name()))
}

func namespacesOf(reach *rbac.Reach) *query.Namespaces {
	if reach.Everywhere {
		return nil
	}
	return query.NewNamespaces(reach.Namespaces...)
}

// beyond names a part of one set that the other lacks, or is "".
func beyond(set, other *query.Namespaces) string {
	if set == nil && other != nil {
		return "all namespaces"
	}
	if set != nil {
		for _, namespace := range set.Sorted() {
			if !other.Has(namespace) {
				return fmt.Sprintf("the namespace %q", namespace)
			}
		}
	}
	return ""
}

// lostRight is a caller to whom the loss of a right is a change of scope.
type lostRight struct{ read.Caller }

func (c lostRight) End(cause error) { c.Caller.End(asChange(cause)) }

func asChange(cause error) error {
	if apierrors.IsForbidden(cause) {
		return ErrChanged
	}
	return cause
}

func (s *scoped) open(ctx context.Context) (read.Watch, error) {
	r, standsIn := s.request, !s.scope.isWhole
	if standsIn {
		if why := s.whyNotShared(); why != "" {
			return nil, s.unshared(why)
		}
		// Where a stream can't serve for a while, only the proxy's credential can make up for it.
		r.Caller = read.Own{Transport: whileShared{s}}.For(r.Caller)
	}
	if !r.Resumes() {
		floor, err := s.entry.floor(s.currentVersion(ctx))
		if err != nil {
			return nil, err
		}
		isStreamingList := r.SendInitialEvents != nil && *r.SendInitialEvents
		if isStreamingList && r.ResourceVersion != "" && wire.ParseVersion(r.ResourceVersion) < floor {
			r.ResourceVersion = wire.FormatVersion(floor)
		}
	}
	r.Namespaces = s.scope.Part()

	w, err := s.Cache.Watch(ctx, r)
	if miss, ok := errors.AsType[source.Miss](err); ok {
		return nil, s.whyNotOpened(ctx, source.Reason(miss))
	}
	if err == nil && standsIn && !w.Status().IsShareable {
		defer w.Close()
		return nil, s.unshared(w.Status().Reason)
	}
	return w, err
}

func (s *scoped) whyNotShared() source.Reason {
	return s.Rules().WhyNot(s.request.GroupResource(), &s.request.Options, s.request.Preference.Shape)
}

// whileShared lends the proxy's credential to a watch for as long as the settings let its resource be shared.
// Its 401 then ends the watch cleanly, and the consumer's next one is told why.
type whileShared struct{ *scoped }

func (t whileShared) RoundTrip(r *http.Request) (*http.Response, error) {
	if why := t.whyNotShared(); why != "" {
		return nil, apierrors.NewUnauthorized(why.Detail())
	}
	return t.Own.Transport.RoundTrip(r)
}

// whyNotOpened explains a watch that the cluster has refused, and that can't be forwarded for its own words.
func (s *scoped) whyNotOpened(ctx context.Context, why source.Reason) error {
	client := s.request.Client(kube.Server{}, s.request.Caller)
	client.Namespace = s.ownNamespace()
	if _, err := client.ProbeSelected(ctx); err != nil && (s.scope.isWhole || !apierrors.IsForbidden(err)) {
		return err // such as for a selector that the cluster doesn't know
	}
	if !s.scope.isWhole {
		return s.unshared(cmp.Or(why, source.ProxyNotAllowed))
	}
	return apierrors.NewMethodNotSupported(client.GroupResource(), "watch")
}

// permitted gives a batch only once there is a permit for each of its namespaces.
type permitted struct {
	read.Watch
	monitor *monitor
}

func (w permitted) Next(ctx context.Context, batch *wire.Batch) error {
	if err := w.Watch.Next(ctx, batch); err != nil {
		return err
	}
	return w.monitor.permit(ctx, batch)
}

// narrowed lets through what a scope shows, for as long as that is known to be the consumer's scope.
type narrowed struct {
	read.Watch
	monitor  *monitor
	unfollow func() bool
}

func (w *narrowed) Next(ctx context.Context, batch *wire.Batch) error {
	err := w.Watch.Next(ctx, batch)
	if err == nil {
		err = w.monitor.await(ctx)
	}
	if err != nil {
		return w.ending(err)
	}
	if batch.Len() > 0 {
		batch.Edit(w.show)
	}
	if batch.Len() == 0 {
		batch.Reset()
	}
	return nil
}

func (w *narrowed) ending(cause error) error {
	switch m := w.monitor; {
	case m.definition != nil && errors.Is(cause, m.Draining):
		return ErrChanged // the next replica may have another file, and may know this credential from another consumer
	case apierrors.ReasonForError(cause) == "" && m.inDoubt():
		return io.EOF // which has no final bookmark
	default:
		return cause
	}
}

func (w *narrowed) show(event wire.Event) *wire.Object {
	shown := w.monitor.scope.Show(event.Object)
	if shown != event.Object && event.Type == watch.Modified {
		return nil // a name alone never changes
	}
	return shown
}

func (w *narrowed) Close() {
	w.unfollow()
	w.monitor.leave()
	w.Watch.Close()
}

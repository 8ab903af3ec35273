package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// List answers from a shared stream if it can, and else from the cluster.
func (v reader) List(ctx context.Context, r read.Request) (*read.Page, error) {
	s, err := v.begin(ctx, r)
	if err != nil {
		return nil, err
	}
	floor, err := s.listFloor(ctx)
	if err != nil {
		return nil, err
	}
	page, err := s.cachedPage(ctx, floor)
	if miss, isMiss := errors.AsType[source.Miss](err); isMiss {
		detour, _ := errors.AsType[read.Detour](err)
		detour.Miss = miss
		if s.scope.Namespaces == nil {
			return nil, s.forwarded(detour, floor)
		}
		page, err = s.gatheredPage(ctx, detour)
	}
	if err == nil {
		err = s.confirm(ctx)
	}
	return page, err
}

// confirm fails a list whose scope has changed while it was made. Its version may be later than that change,
// and another replica would then accept a watch from it.
func (s *scoped) confirm(ctx context.Context) error {
	if s.scope.InDoubt() {
		if _, _, err := s.resolve(ctx); err != nil {
			return err
		}
	}
	if s.entry.IsOver() {
		return errOvertaken
	}
	return nil
}

// listFloor returns the oldest version that the list may have. A later page has that of its first.
func (s *scoped) listFloor(ctx context.Context) (uint64, error) {
	r := &s.request
	if r.Continue == "" {
		floor, err := s.entry.Floor(s.currentVersion(ctx))
		// A reflector that pages asks for its last version again and again, until a list refuses it.
		if asked := wire.ParseVersion(r.ResourceVersion); err == nil && r.Exact() && asked != 0 && asked < floor {
			return 0, ErrChanged
		}
		return floor, err
	}
	version, _, ours := query.DecodeContinue(r.Continue)
	if ours && !s.entry.Accepts(version, s.currentVersion(ctx)) {
		return 0, ErrChanged
	}
	if s.scope.Namespaces != nil && (!ours || s.scope.OfNamespaces) {
		return 0, apierrors.NewResourceExpired("the continue token is not one that this view can finish: list again")
	}
	return 0, nil
}

// cachedPage returns a page that the consumer's permits cover, or a source.Miss.
func (s *scoped) cachedPage(ctx context.Context, floor uint64) (*read.Page, error) {
	r, isNarrowed := s.request, s.scope.Namespaces != nil
	if isNarrowed && r.Continue != "" {
		return nil, source.Miss(cmp.Or(s.Rules().WhyNot(r.GroupResource(), &r.Options, r.Preference.Shape), source.ForeignPage))
	}
	if isNarrowed {
		if r.Exact() { // which it would no longer be without its limit
			r.Match = metav1.ResourceVersionMatchExact
		}
		r.Namespaces, r.Limit = s.scope.Part(), 0
	}
	page, err := s.pageFrom(ctx, r, floor)
	if errors.Is(err, errBelowFloor) && r.ResourceVersion != "" {
		r.ResourceVersion, r.Match = "", ""
		page, err = s.pageFrom(ctx, r, floor)
	}
	switch {
	case err != nil:
		return nil, err
	case !s.scope.Covers(page.Arrived):
		return nil, source.Miss(source.AccessUnknown)
	case !isNarrowed:
		return page, nil
	}

	page.Items, page.Continue, page.Remaining = s.scope.ShowAll(page.Items), "", 0
	if size := pageSize(&s.request.Options); size > 0 && size < len(page.Items) && !s.scope.OfNamespaces {
		if r.Selector.Empty() {
			page.Remaining = int64(len(page.Items) - size)
		}
		cut(&page.List, size)
	}
	return page, nil
}

var errBelowFloor = fmt.Errorf("the stream is behind the view: %w", source.Miss(source.NotCurrent))

func (s *scoped) pageFrom(ctx context.Context, r read.Request, floor uint64) (*read.Page, error) {
	holding, letGo := context.WithCancel(ctx)
	context.AfterFunc(ctx, letGo)
	page, err := s.Cache.List(holding, r)
	if err == nil && wire.ParseVersion(page.ResourceVersion) < floor {
		letGo()
		return nil, errBelowFloor
	}
	return page, err
}

// forwarded is for a view that leaves out no namespace, so that the cluster's answer is the view's.
func (s *scoped) forwarded(detour read.Detour, floor uint64) read.Detour {
	r := &s.request
	detour.Transport = checked{
		next: cmp.Or[http.RoundTripper](detour.Transport, r.Caller), isOver: s.entry.IsOver,
		mostRecent: r.ResourceVersion != "" && !r.Exact() && wire.ParseVersion(r.ResourceVersion) < floor,
	}
	return detour
}

// gatheredPage puts a page together from the cluster's lists.
func (s *scoped) gatheredPage(ctx context.Context, detour read.Detour) (*read.Page, error) {
	release, err := s.request.Caller.AwaitTurn(ctx, status.WorkUpstreamList, 0, nil)
	if err != nil {
		return nil, err
	}
	g := &gatherer{Request: s.request, transport: s.Observe(s.request.Caller), memory: s.Memory.NewHold()}
	context.AfterFunc(ctx, func() {
		release()
		g.memory.Close()
	})
	list, err := s.gather(ctx, g, detour.Transport)
	if err == nil && list.ResourceVersion != "" {
		err = s.checkReached(list)
	}
	if err != nil {
		return nil, err
	}
	page := &read.Page{List: *list, Source: source.Forward, Reason: source.Reason(detour.Miss), Arrived: time.Now()}
	page.Items = s.scope.ShowAll(list.Items)
	if list.More != nil {
		page.More = func() ([]*wire.Object, error) {
			items, err := list.More()
			if errors.Is(err, io.EOF) {
				page.ResourceVersion = list.ResourceVersion
				err = cmp.Or(s.checkReached(list), s.confirm(ctx), err)
			}
			return items, err
		}
	}
	return page, nil
}

func (s *scoped) checkReached(list *wire.List) error {
	if asked, got := wire.ParseVersion(s.request.ResourceVersion), wire.ParseVersion(list.ResourceVersion); got < asked {
		return apierrors.NewResourceExpired(fmt.Sprintf(
			"resource version %d is ahead of the cluster's, %d: list again", asked, got))
	}
	return nil
}

// gather lists what the scope shows. The cache may have named a transport that must see the whole list.
func (s *scoped) gather(ctx context.Context, g *gatherer, whole http.RoundTripper) (*wire.List, error) {
	if whole != nil && s.scope.Whole != nil {
		g.transport = whole
		return g.whole(ctx, 0)
	}
	if part := s.scope.Part(); part != nil && len(part.Sorted()) > 0 {
		return g.gather(ctx, part.Sorted())
	}

	// There is no namespace to ask, so the items, or just the type and the version, come from the whole.
	if s.scope.Whole == nil {
		if why := s.Rules().WhyNotShared(g.GroupResource()); why != "" {
			return nil, s.unshared(why)
		}
		g.transport = s.Own.Transport
	}
	size := 1
	if s.scope.OfNamespaces {
		size = 0
	}
	list, err := g.whole(ctx, size)
	switch {
	case s.scope.Whole != nil:
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		err = s.unshared(source.ProxyNotAllowed)
	case err == nil && !s.scope.Covers(time.Now()):
		err = errOvertaken
	}
	return list, err
}

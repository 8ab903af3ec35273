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

// maxAttempts bounds how often a list is made, if its scope goes on changing meanwhile.
const maxAttempts = 3

// List answers from a shared stream if it can, and else from the cluster.
func (v reader) List(ctx context.Context, r read.Request) (*read.Page, error) {
	for attempt := 1; ; attempt++ {
		holding, letGo := context.WithCancel(ctx)
		context.AfterFunc(ctx, letGo)
		page, err := v.list(holding, r)
		if !errors.Is(err, errOvertaken) || attempt == maxAttempts {
			return page, err
		}
		letGo()
	}
}

func (v reader) list(ctx context.Context, r read.Request) (*read.Page, error) {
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
		err = s.confirm(ctx, page.ResourceVersion)
	}
	return page, err
}

// confirm fails a list whose scope has changed while it was made, unless its version is from before the change.
// Another replica would accept a watch from a later one.
func (s *scoped) confirm(ctx context.Context, version string) error {
	if !s.scope.inDoubt() && !s.entry.isOver() {
		return nil
	}
	now, _, _, err := s.resolve(ctx, nil)
	if at := wire.ParseVersion(version); err == nil && s.entry.isOver() && (at == 0 || at >= now.changed) {
		return errOvertaken
	}
	return err
}

// listFloor returns the oldest version that the list may have. A later page has that of its first.
func (s *scoped) listFloor(ctx context.Context) (uint64, error) {
	r := &s.request
	if r.Continue == "" {
		floor, err := s.entry.floor(s.currentVersion(ctx))
		// A reflector that pages asks for its last version again and again, until a list refuses it.
		if asked := wire.ParseVersion(r.ResourceVersion); err == nil && r.Exact() && asked != 0 && asked < floor {
			return 0, ErrChanged
		}
		return floor, err
	}
	version, _, ours := query.DecodeContinue(r.Continue)
	if ours && !s.entry.accepts(version, s.currentVersion(ctx)) {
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
		r.Namespaces = s.scope.Part()
		dropLimit(&r.Options)
	}
	page, err := s.pageFrom(ctx, r, floor)
	if errors.Is(err, errBelowFloor) && r.ResourceVersion != "" {
		r.ResourceVersion, r.Match = "", ""
		page, err = s.pageFrom(ctx, r, floor)
	}
	switch {
	case err != nil:
		return nil, err
	case !s.permits.covers(page.Arrived):
		return nil, source.Miss(source.AccessUnknown)
	case !isNarrowed:
		return page, nil
	}

	page.Items, page.Continue, page.Remaining = s.scope.ShowAll(page.Items), "", 0
	if size := pageSize(&s.request.Options); size > 0 && size < len(page.Items) && !s.scope.OfNamespaces && !s.isWide() {
		if r.Selector.Empty() {
			page.Remaining = int64(len(page.Items) - size)
		}
		cut(&page.List, size)
	}
	return page, nil
}

// isWide reports whether a list should be read all at once, since its pages would cost a request for each of many
// namespaces. Like an API server's cache, it then ignores a limit, unless that is so small as to ask for a sample.
func (s *scoped) isWide() bool {
	const fewNamespaces, sample = 8, 10
	part, r := s.scope.Part(), &s.request
	return part != nil && len(part.Sorted()) > fewNamespaces && r.Continue == "" && (r.Limit == 0 || r.Limit > sample)
}

func dropLimit(o *query.Options) {
	if o.Exact() { // which it would no longer be
		o.Match = metav1.ResourceVersionMatchExact
	}
	o.Limit = 0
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
		next: cmp.Or[http.RoundTripper](detour.Transport, r.Caller), isOver: s.entry.isOver,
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
	g := &gatherer{Request: s.request, transport: s.Observe(s.request.Caller), memory: s.Memory(ctx)}
	reader := s.Memory(ctx)
	context.AfterFunc(ctx, func() {
		release()
		g.memory.Close()
		reader.Close()
	})
	if err := reader.Reserve(ctx, readerBytes); err != nil {
		return nil, err
	}
	list, err := s.gather(ctx, g, detour.Transport)
	if err == nil && list.ResourceVersion != "" {
		err = s.checkReached(list)
	}
	if err != nil {
		return nil, err
	}
	page := &read.Page{List: *list, Source: source.Forward, Reason: source.Reason(detour.Miss), Arrived: time.Now()}
	page.Items = s.scope.ShowAll(list.Items)
	if list.More == nil {
		reader.Close()
	} else {
		page.More = func() ([]*wire.Object, error) {
			items, err := list.More()
			if errors.Is(err, io.EOF) {
				page.ResourceVersion = list.ResourceVersion
				err = cmp.Or(s.checkReached(list), s.confirm(ctx, list.ResourceVersion), err)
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
	if whole != nil && s.scope.isWhole {
		g.transport = whole
		return g.whole(ctx, 0)
	}
	if s.scope.isWhole && s.isWide() {
		g.only = s.scope.Namespaces
		dropLimit(&g.Options)
		return g.gather(ctx, []string{metav1.NamespaceAll})
	}
	if part := s.scope.Part(); part != nil && len(part.Sorted()) > 0 {
		return g.gather(ctx, part.Sorted())
	}

	// There is no namespace to ask, so the items, or just the type and the version, come from the whole.
	if !s.scope.isWhole {
		if why := s.Rules().WhyNotShared(g.GroupResource()); why != "" {
			return nil, s.unshared(why)
		}
		g.transport = s.Own.For(s.request.Caller)
	}
	size := 1
	if s.scope.OfNamespaces {
		size = 0
	}
	list, err := g.whole(ctx, size)
	switch {
	case s.scope.isWhole:
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		err = s.unshared(source.ProxyNotAllowed)
	case err == nil && !s.permits.covers(time.Now()):
		err = errOvertaken
	}
	return list, err
}

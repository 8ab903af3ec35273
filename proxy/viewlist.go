package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
	"github.com/watchproxy/watchproxy/status"
)

// serveList answers from a shared stream if it can, and else from the cluster.
func (h *viewHandler) serveList(w *answer.Writer, r *viewRead) {
	ctx, sent := context.WithCancel(r.Context())
	defer sent()
	floor, err := r.listFloor()
	if err != nil {
		h.fail(w, r.request, err)
		return
	}
	page, err := h.cachedPage(ctx, w, r, floor)
	from := source.Cache
	if miss, ok := errors.AsType[cache.Miss](err); ok {
		if r.scope.Namespaces == nil {
			h.forwardList(w, r, floor, source.Reason(miss))
			return
		}
		from = source.Forward
		page, err = h.gatheredPage(ctx, r, source.Reason(miss))
	}
	if err == nil {
		err = r.confirm()
	}
	if err != nil {
		h.fail(w, r.request, err)
		return
	}
	w.Label(from, page.Reason)
	sendPage(w, r.request, page)
}

// confirm fails a list whose scope has changed while it was made. Its version may be later than that change,
// and another replica would then accept a watch from it.
func (r *viewRead) confirm() error {
	if r.scope.InDoubt() {
		if _, _, err := r.resolve(r.Context()); err != nil {
			return err
		}
	}
	if r.entry.IsOver() {
		return view.ErrOvertaken
	}
	return nil
}

// listFloor returns the oldest version that the list may have. A later page has that of its first.
func (r *viewRead) listFloor() (uint64, error) {
	o := &r.plan.Options
	if o.Continue == "" {
		floor, err := r.entry.Floor(r.currentVersion)
		// A reflector that pages asks for its last version again and again, until a list refuses it.
		if asked := wire.ParseVersion(o.ResourceVersion); err == nil && o.Exact() && asked != 0 && asked < floor {
			return 0, view.ErrChanged
		}
		return floor, err
	}
	version, _, ours := query.DecodeContinue(o.Continue)
	if ours && !r.entry.Accepts(version, r.currentVersion) {
		return 0, view.ErrChanged
	}
	if r.scope.Namespaces != nil && (!ours || r.scope.OfNamespaces) {
		return 0, apierrors.NewResourceExpired("the continue token is not one that this view can finish: list again")
	}
	return 0, nil
}

// cachedPage returns a page that the consumer's permits cover, or a cache.Miss. Its turn lasts until ctx ends.
func (h *viewHandler) cachedPage(
	ctx context.Context, w *answer.Writer, r *viewRead, floor uint64,
) (*cache.Page, error) {
	read, isNarrowed := r.forCache(), r.scope.Namespaces != nil
	read.Interrupt = w.Interrupt
	switch {
	case read.Unshared != "":
		return nil, cache.Miss(read.Unshared)
	case isNarrowed && read.Continue != "":
		return nil, cache.Miss(source.ForeignPage)
	case isNarrowed:
		read.Namespaces, read.Limit = r.scope.Part(), 0
	}
	page, err := h.pageFrom(ctx, r, *read, floor)
	if errors.Is(err, errBelowFloor) && read.ResourceVersion != "" {
		read.ResourceVersion, read.Match = "", ""
		page, err = h.pageFrom(ctx, r, *read, floor)
	}
	switch {
	case err != nil:
		return nil, err
	case !r.scope.Covers(page.Arrived):
		return nil, cache.Miss(source.AccessUnknown)
	case !isNarrowed:
		return page, nil
	}

	list := wire.List{
		Type: page.Type, ResourceVersion: page.ResourceVersion, Items: r.scope.ShowAll(page.Items), Blocks: page.Blocks,
	}
	if size := view.PageSize(&r.plan.Options); size > 0 && size < len(list.Items) && !r.scope.OfNamespaces {
		if read.Selector.Empty() {
			list.Remaining = int64(len(list.Items) - size)
		}
		view.Cut(&list, size)
	}
	return &cache.Page{List: list, Reason: page.Reason, Warnings: page.Warnings}, nil
}

var errBelowFloor = fmt.Errorf("the stream is behind the view: %w", cache.Miss(source.NotCurrent))

func (h *viewHandler) pageFrom(
	ctx context.Context, r *viewRead, read cache.Request, floor uint64,
) (*cache.Page, error) {
	holding, letGo := context.WithCancel(ctx)
	context.AfterFunc(ctx, letGo)
	page, err := h.lists.listInTurn(holding, r.request, &read)
	if err == nil && wire.ParseVersion(page.ResourceVersion) < floor {
		letGo()
		return nil, errBelowFloor
	}
	return page, err
}

// forwardList is for a view that leaves out no namespace, so that the cluster's answer is the view's.
func (h *viewHandler) forwardList(w *answer.Writer, r *viewRead, floor uint64, why source.Reason) {
	o := &r.plan.Options
	if o.ResourceVersion != "" && !o.Exact() && wire.ParseVersion(o.ResourceVersion) < floor {
		r.plan.Values.Del("resourceVersion")
		r.plan.Values.Del("resourceVersionMatch")
		r.setQuery(r.plan.Values)
	}
	if r.plan.Handler == classify.PolledList {
		h.lists.servePolled(w, r.request)
	} else {
		transport := overtakable{r.consumer, r.entry.IsOver}
		h.forwarder.forwardWith(w, r.request, forwarding{reason: why, transport: transport})
	}
}

// gatheredPage puts a page together from the cluster's lists. Its turn lasts until ctx ends.
func (h *viewHandler) gatheredPage(ctx context.Context, r *viewRead, why source.Reason) (*cache.Page, error) {
	release, err := h.lists.turns.await(ctx, r.request, status.WorkUpstreamList, 0, nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, release)
	list, err := h.gather(ctx, r)
	if err != nil {
		return nil, err
	}
	asked, got := wire.ParseVersion(r.plan.Options.ResourceVersion), wire.ParseVersion(list.ResourceVersion)
	if got < asked {
		return nil, apierrors.NewResourceExpired(fmt.Sprintf(
			"resource version %d is ahead of the cluster's, %d: list again", asked, got))
	}
	list.Items = r.scope.ShowAll(list.Items)
	return &cache.Page{List: *list, Reason: why}, nil
}

func (h *viewHandler) gather(ctx context.Context, r *viewRead) (*wire.List, error) {
	read := r.forCache()
	g := view.Gatherer{
		Transport:  h.core.cache.Observe(r.consumer),
		Collection: read.Collection, Options: read.Options, Accept: read.Accept,
	}
	if r.plan.Handler == classify.PolledList && r.scope.Whole != nil {
		g.Transport = h.core.cache.Remember(read) // the watch that follows begins from all that was listed
		return g.Whole(ctx, 0)
	}
	part := r.scope.Part()
	if part != nil && len(part.Sorted()) > 0 {
		return g.Gather(ctx, part.Sorted())
	}

	// There is no namespace to ask, so the items, or just the type and the version, come from the whole.
	if r.scope.Whole == nil {
		if why := r.rules.WhyNotShared(read.GroupResource()); why != "" {
			return nil, r.refusal(why)
		}
		g.Transport = h.core.asProxy
	}
	size := 1
	if r.scope.OfNamespaces {
		size = 0
	}
	list, err := g.Whole(ctx, size)
	switch {
	case r.scope.Whole != nil:
	case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err):
		err = r.refusal(source.ProxyNotAllowed)
	case err == nil && !r.scope.Covers(time.Now()):
		err = view.ErrOvertaken
	}
	return list, err
}

package proxy

import (
	"context"
	"errors"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/status"
)

// listHandler answers the lists and GETs that involve the cache.
type listHandler struct {
	cache      *cache.Cache
	authorizer *authorizer
	forwarder  *forwarder
	turns      turns
}

// serveShared answers from a shared stream.
func (h *listHandler) serveShared(w *answer.Writer, r *request) {
	ctx, sent := context.WithCancel(r.Context())
	defer sent()
	read := r.forCache()
	read.Interrupt = w.Interrupt
	page := h.read(w, r, "list", func() (*cache.Page, error) { return h.listInTurn(ctx, r, read) })
	if page == nil {
		return
	}
	sendPage(w, r, page)
}

func sendPage(w *answer.Writer, r *request, page *cache.Page) {
	page.DropsManagedFields = r.plan.Drop.In(page.Type.Encoding)
	if err := deliver.List(w, r.Request, &page.List, page.Warnings); err != nil {
		panic(http.ErrAbortHandler) // a cut list must not look whole
	}
}

// listInTurn returns a page once it is the consumer's turn to be sent it. The turn lasts until ctx ends.
func (h *listHandler) listInTurn(ctx context.Context, r *request, read *cache.Request) (*cache.Page, error) {
	holding, letGo := context.WithCancel(ctx)
	context.AfterFunc(ctx, letGo)
	page, err := h.cache.List(holding, read)
	if err != nil {
		return nil, err
	}
	// Only the page tells its size. A request that has to wait lets go of it, so that a queue holds no snapshots.
	version := page.ResourceVersion
	release, err := h.turns.await(ctx, r, status.WorkList, page.Size(), func() {
		page = nil
		letGo()
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, release)
	if page != nil {
		return page, nil
	}

	if read.ResourceVersion == "" && read.Continue == "" {
		// That version has been shown to be recent enough, so the cluster need not be asked again.
		read.ResourceVersion, read.Match = version, metav1.ResourceVersionMatchNotOlderThan
	}
	page, err = h.cache.List(ctx, read)
	if err != nil {
		release() // a forwarded list needs no turn
	}
	return page, err
}

// read returns a page that is no newer than the consumer's permit covers, or nil once the request is answered.
func (h *listHandler) read(w *answer.Writer, r *request, verb string, ask func() (*cache.Page, error)) *cache.Page {
	permit := h.authorizer.authorize(w, r, verb)
	if permit == nil {
		return nil
	}
	page, err := ask()
	if refuseIfBusy(w, err) {
		return nil
	}
	if err != nil {
		miss, _ := errors.AsType[cache.Miss](err)
		h.forwarder.forward(w, r, source.Reason(miss))
		return nil
	}
	if !permit.Covers(page.Arrived) {
		// The decision lapsed while the page was made, or had done so in an outage.
		permit = h.authorizer.authorize(w, r, verb)
		if permit == nil {
			return nil
		}
	}
	if !permit.Covers(page.Arrived) {
		h.forwarder.forward(w, r, source.AccessUnknown)
		return nil
	}
	w.Label(source.Cache, page.Reason)
	return page
}

// servePolled forwards the list of a polled resource. The cache keeps the answer, for a watch to start from.
func (h *listHandler) servePolled(w *answer.Writer, r *request) {
	h.forwarder.forwardWith(w, r, forwarding{reason: r.plan.Reason, transport: h.cache.Remember(r.forCache())})
}

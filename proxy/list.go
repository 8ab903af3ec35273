package proxy

import (
	"errors"
	"net/http"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

// listHandler answers the lists and GETs that involve the cache.
type listHandler struct {
	cache      *cache.Cache
	authorizer *authorizer
	forwarder  *forwarder
}

// serveShared answers from a shared stream.
func (h *listHandler) serveShared(w *answer.Writer, r *request) {
	read := r.forCache()
	read.Interrupt = w.Interrupt
	page := h.read(w, r, "list", func() (*cache.Page, error) { return h.cache.List(r.Context(), read) })
	if page == nil {
		return
	}
	if err := deliver.List(w, r.Request, &page.List, page.Warnings); err != nil {
		panic(http.ErrAbortHandler) // a cut list must not look whole
	}
}

// read returns a page that is no newer than the consumer's permit covers, or nil once it has forwarded the request.
func (h *listHandler) read(w *answer.Writer, r *request, verb string, ask func() (*cache.Page, error)) *cache.Page {
	permit := h.authorizer.authorize(w, r, verb)
	if permit == nil {
		return nil
	}
	page, err := ask()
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

package proxy

import (
	"errors"
	"net/http"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

// listHandler answers the lists that involve the cache.
type listHandler struct {
	cache      *cache.Cache
	authorizer *authorizer
	forwarder  *forwarder
}

// serveShared answers from a shared stream, with data that is no newer than the consumer's permit covers.
func (h *listHandler) serveShared(w *answer.Writer, r *request) {
	permit := h.authorizer.authorize(w, r, "list")
	if permit == nil {
		return
	}
	read := r.forCache()
	read.Interrupt = w.Interrupt
	page, err := h.cache.List(r.Context(), read)
	if err != nil {
		miss, _ := errors.AsType[cache.Miss](err)
		h.forwarder.forward(w, r, source.Reason(miss))
		return
	}
	if !permit.Covers(page.Arrived) {
		// The decision lapsed while the list was made, or had done so in an outage.
		permit = h.authorizer.authorize(w, r, "list")
		if permit == nil {
			return
		}
	}
	if !permit.Covers(page.Arrived) {
		h.forwarder.forward(w, r, source.AccessUnknown)
		return
	}
	w.Label(source.Cache, page.Reason)
	if err := deliver.List(w, r.Request, &page.List, page.Warnings); err != nil {
		panic(http.ErrAbortHandler) // a cut list must not look whole
	}
}

// servePolled forwards the list of a polled resource. The cache keeps the answer, for a watch to start from.
func (h *listHandler) servePolled(w *answer.Writer, r *request) {
	h.forwarder.forwardWith(w, r, forwarding{reason: r.plan.Reason, transport: h.cache.Remember(r.forCache())})
}

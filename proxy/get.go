package proxy

import (
	"net/http"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

// serveGet answers a GET of one object as a list of that name would be, under a permit to get it.
func (h *listHandler) serveGet(w *answer.Writer, r *request) {
	read := r.forCache()
	var err error
	// The path is plain, so the name has nothing that a selector would take for its syntax.
	read.Selector, err = query.ParseSelector("", query.NameField+"="+r.plan.Target.Name)
	// With no stream to ask, a review would only add to the cost of forwarding.
	if err != nil || !h.cache.MayGet(read) {
		h.forwarder.forward(w, r, source.SingleObject)
		return
	}
	page := h.read(w, r, "get", func() (*cache.Page, error) { return h.cache.Get(r.Context(), read) })
	if page == nil {
		return
	}
	object := page.Items[0]
	if r.plan.Drop.In(object.Type().Encoding) {
		object = object.WithoutManagedFields()
	}
	if err := deliver.Object(w, r.Request, object, page.Warnings); err != nil {
		panic(http.ErrAbortHandler) // a cut object must not look whole
	}
}

package proxy

import (
	"net/http"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/documents"
	"github.com/watchproxy/watchproxy/shim"
)

// documentHandler forwards non-resource requests, such as discovery, through the shim, and keeps the documents.
type documentHandler struct {
	shim      *shim.Shim
	forwarder *forwarder
	// keeper is nil for a cluster whose mode is forward.
	keeper *documents.Keeper
}

func (h *documentHandler) serve(w *answer.Writer, r *request) {
	transport := h.shim.Wrap(withoutLabels{r.consumer})
	if h.keeper != nil {
		transport = h.keeper.Wrap(r.consumer.Key, transport)
	}
	h.forwarder.forwardWith(w, r, forwarding{
		reason:    r.plan.Reason,
		transport: transport,
		inspect: func(response *http.Response, label *labels) {
			if from := response.Header.Get(source.Header); from != "" {
				*label = labels{source.Source(from), source.Reason(response.Header.Get(source.ReasonHeader))}
			}
		},
	})
}

// withoutLabels keeps the labels of a watchproxy further up from passing for ours.
type withoutLabels struct{ next http.RoundTripper }

func (t withoutLabels) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err == nil {
		stripLabels(response.Header)
	}
	return response, err
}

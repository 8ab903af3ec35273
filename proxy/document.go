package proxy

import (
	"net/http"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/shim"
)

// documentHandler forwards non-resource requests, such as discovery, through the shim.
type documentHandler struct {
	shim      *shim.Shim
	forwarder *forwarder
}

func (h *documentHandler) serve(w *answer.Writer, r *request) {
	h.forwarder.forwardWith(w, r, forwarding{
		reason:    r.plan.Reason,
		transport: h.shim.Wrap(withoutLabels{r.consumer}),
		inspect: func(response *http.Response, label *labels) {
			if response.Header.Get(source.Header) == string(source.Shim) {
				*label = labels{source.Shim, source.Reason(response.Header.Get(source.ReasonHeader))}
			}
		},
	})
}

// withoutLabels keeps the labels of a watchproxy further up from passing for those of our shim.
type withoutLabels struct{ next http.RoundTripper }

func (t withoutLabels) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(r)
	if err == nil {
		stripLabels(response.Header)
	}
	return response, err
}

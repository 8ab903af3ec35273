package proxy

import (
	"net/http"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/settings"
)

// serveDocument forwards a non-resource request, such as discovery, through the shim, and keeps the document.
func (r *request) serveDocument() {
	now := r.backend.setup.Load()
	transport := now.shim.Wrap(withoutLabels{r.consumer})
	if now.settings.Mode != settings.ModeForward {
		transport = now.documents.Wrap(r.consumer.Key, transport)
	}
	r.forward(forwarding{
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

package proxy

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
)

// forward has the cluster answer, as the consumer.
func (x *exchange) forward(reason source.Reason) { x.forwardWith(reason, nil) }

// forwardWith shows the cluster's answer to observe, if that isn't nil.
func (x *exchange) forwardWith(reason source.Reason, observe func(*http.Response)) {
	transport := http.RoundTripper(x.consumer)
	switch {
	case reason == source.NonResource:
		transport = x.backend.shim.Wrap(withoutLabels{transport})
	case reason == source.Polled && x.plan.Verb == "list":
		transport = x.backend.cache.Remember(x.cacheRequest())
	}
	var starting error
	if x.request.Method == http.MethodGet {
		starting = x.backend.health.Starting(x.request.Context())
	}
	request := forward.Request{
		Transport: transport, Root: x.root, Path: x.path, Server: x.backend.Cluster.Server(),
		Streams:   reason == source.Upgrade || x.plan.Target.Subresource == "proxy",
		ReadAhead: x.proxy.readAhead,
		Fail:      x.forwardFailed,
		Inspect: func(response *http.Response) error {
			if starting != nil && diagnosis.IsRefusal(response.StatusCode) {
				return starting
			}
			if observe != nil {
				observe(response)
			}
			return x.inspect(response, reason)
		},
	}
	request.Serve(x, x.request)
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

func stripLabels(header http.Header) {
	header.Del(source.Header)
	header.Del(source.ReasonHeader)
}

// inspect labels the cluster's answer, or returns the fault that is to be answered in its place.
func (x *exchange) inspect(response *http.Response, reason source.Reason) error {
	from := source.Forward
	if reason == source.NonResource && response.Header.Get(source.Header) == string(source.Shim) {
		from, reason = source.Shim, source.Reason(response.Header.Get(source.ReasonHeader))
	}
	code := response.StatusCode
	switch {
	case code == http.StatusLoopDetected, code == http.StatusUnauthorized && x.consumer.Issued:
		return diagnosis.FromResponse(response) // the fault is the proxy's, not the consumer's
	case code == http.StatusForbidden && isDiscovery(x.path):
		x.explainInText(response)
	case x.plan.IsRead() && x.plan.Target.Plain && diagnosis.IsRefusal(code):
		if fault := x.backend.cache.Doubts(x.plan.Target.Collection, code); fault != nil {
			return fault
		}
	}
	stripLabels(response.Header)
	x.proxy.origins.Strip(response.Header)
	x.answerAs(from, reason)
	return nil
}

func (x *exchange) forwardFailed(err error) {
	switch {
	case x.code != 0: // an upgraded connection has no way to say it
	case errors.Is(err, forward.ErrBody):
		x.refuse(source.BadRequest, apierrors.NewBadRequest(err.Error()))
	default:
		x.unavailable(err)
	}
}

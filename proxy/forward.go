package proxy

import (
	"errors"
	"net/http"
	"net/http/httptrace"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
)

// forwarding is how one request is forwarded.
type forwarding struct {
	reason source.Reason
	// transport, if set, takes the place of the consumer's own.
	transport http.RoundTripper
	// inspect, if set, sees the answer first. It may change the headers, and the labels that the answer will get.
	inspect func(*http.Response, *labels)
}

// labels say who answered, and why.
type labels struct {
	source source.Source
	reason source.Reason
}

// forward has the cluster answer a request, as the consumer. The answer is passed on as it is, unless it is
// a refusal that is not to be believed, or a fault of the proxy's or of a load balancer: those become a 503
// with cause and cure.
func (r *request) forward(how forwarding) {
	b := r.backend
	releaseBody, err := r.holdBody()
	defer releaseBody()
	if err != nil {
		r.failToForward(err)
		return
	}
	isLasting := r.plan.Verb == "watch" || r.plan.Duplex || r.plan.Target.Subresource == "log"
	ctx, release, err := r.charge.holdUpstream(r.Context(), isLasting)
	if err != nil {
		r.failToForward(err)
		return
	}
	defer release()
	answered := func() {}
	if r.isWrite() && !r.plan.Duplex && !r.charge.isStreamed.Load() {
		answered = r.charge.noteWrite()
		defer answered()
	}
	if how.transport == nil {
		how.transport = r.consumer
	}
	var starting error
	if r.Method == http.MethodGet {
		starting = b.health.Starting(r.Context())
	} else {
		trace := &httptrace.ClientTrace{WroteHeaders: func() { r.sent.Store(true) }}
		ctx = httptrace.WithClientTrace(ctx, trace)
	}
	sent := time.Now()
	upstream := forward.Request{
		Transport: current{b}.Observe(how.transport), Root: r.root, Path: r.path, Server: b.Cluster.Server(),
		Fail: r.failToForward,
		Inspect: func(response *http.Response) error {
			r.clusterTook = time.Since(sent)
			answered()
			if starting != nil && diagnosis.IsRefusal(response.StatusCode) {
				return starting
			}
			return r.acceptAnswer(response, how)
		},
	}
	upstream.Serve(r.w, r.WithContext(ctx))
}

// acceptAnswer labels the cluster's answer, or returns the fault that is to be answered in its place.
func (r *request) acceptAnswer(response *http.Response, how forwarding) error {
	b, label := r.backend, labels{source.Forward, how.reason}
	if how.inspect != nil {
		how.inspect(response, &label)
	}
	code := response.StatusCode
	if code == http.StatusForbidden {
		r.noteRefusal(response)
	}
	switch {
	case code == http.StatusLoopDetected, code == http.StatusUnauthorized && r.consumer.Issued:
		return diagnosis.FromResponse(response) // the fault is the proxy's, not the consumer's
	case label.source == source.Forward && forward.IsGatewayFailure(response): // the shim's own 503 is plain text too
		return diagnosis.FromResponse(response)
	case answer.NeedsText(r.path, code):
		answer.ReplaceWithText(response, r.explain(diagnosis.FromResponse(response)).Error())
	case r.plan.IsRead() && r.plan.Target.Plain && diagnosis.IsRefusal(code):
		if err := b.setup.Load().cache.Doubts(r.plan.Target.Collection, code); err != nil {
			return err
		}
	}
	r.dropManagedFields(response)
	stripLabels(response.Header)
	b.origins.Strip(response.Header)
	r.w.Label(label.source, label.reason)
	return nil
}

// dropManagedFields does so if the consumer has asked for it.
func (r *request) dropManagedFields(response *http.Response) {
	if !forward.Changes(response, r.plan.Drop) {
		return
	}
	if r.charge.whole == nil {
		var compressor int64
		if r.plan.Verb != "watch" && response.Header.Get("Content-Encoding") == "gzip" {
			compressor = forward.GzipBytes
		}
		r.charge.meterPieces(r.Context(), response, compressor)
	}
	dropper := forward.Dropper{Memory: holdLists(r.Context()), Charge: r.common.budget.Charge}
	dropper.Apply(response, r.plan.Verb, r.plan.Drop)
}

// failToForward answers a request that did not reach the cluster, or whose answer did not come back.
func (r *request) failToForward(err error) {
	switch {
	case r.w.Started(): // an upgraded connection has no way to say it
	case !r.sent.Load() && r.refuseIfBusy(err):
	case refuseIfUnmet(r.w, err):
	case errors.Is(err, errBody):
		r.w.Refuse(source.BadRequest, apierrors.NewBadRequest(err.Error()))
	case r.isWrite() && !kube.IsAnswer(err) && (r.sent.Load() || r.plan.Target.Resource == "events"):
		// A Status tells a client that its write was refused, and some then drop it. After a broken connection
		// each decides for itself, as it would without the proxy. An Event's recorder outlasts an outage only so.
		r.w.Abort(source.CutOff)
	default:
		r.unavailable(err)
	}
}

// stripLabels takes out the labels of a watchproxy further up.
func stripLabels(header http.Header) {
	header.Del(source.Header)
	header.Del(source.ReasonHeader)
}

package proxy

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/cors"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// forwarder has the cluster answer a request, as the consumer. The answer is passed on as it is, unless it is
// a refusal that is not to be believed, or a fault of the proxy's or of a load balancer: those become a 503
// with cause and cure.
type forwarder struct {
	explainer
	server    string
	origins   cors.Origins
	readAhead *budget.Pool
	dropper   *forward.Dropper
	tokens    *identity.TokensInUse
	// starting returns an error while the server may be starting.
	starting func(context.Context) error
	// unbelieved returns an error if a stream of the collection has just been refused too, and is waiting it out.
	unbelieved func(collection apipath.Collection, code int) error
	// observe lets the cache see every answer, since session reads must not be older.
	observe func(http.RoundTripper) http.RoundTripper
}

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

// serve is the handler for a request whose plan is to forward it.
func (f *forwarder) serve(w *answer.Writer, r *request) { f.forward(w, r, r.plan.Reason) }

func (f *forwarder) forward(w *answer.Writer, r *request, reason source.Reason) {
	f.forwardWith(w, r, forwarding{reason: reason})
}

func (f *forwarder) forwardWith(w *answer.Writer, r *request, how forwarding) {
	if how.transport == nil {
		how.transport = r.consumer
	}
	var starting error
	if r.Method == http.MethodGet {
		starting = f.starting(r.Context())
	} else {
		r.traceSending()
	}
	upstream := forward.Request{
		Transport: f.observe(how.transport), Root: r.root, Path: r.path, Server: f.server,
		Duplex: r.plan.Duplex, ReadAhead: f.readAhead,
		Fail: func(err error) { f.fail(w, r, err) },
		Inspect: func(response *http.Response) error {
			if starting != nil && diagnosis.IsRefusal(response.StatusCode) {
				return starting
			}
			return f.accept(w, r, response, how)
		},
	}
	upstream.Serve(w, r.Request)
}

// accept labels the cluster's answer, or returns the fault that is to be answered in its place.
func (f *forwarder) accept(w *answer.Writer, r *request, response *http.Response, how forwarding) error {
	label := labels{source.Forward, how.reason}
	if how.inspect != nil {
		how.inspect(response, &label)
	}
	code := response.StatusCode
	if token := r.consumer.Token; token != nil && r.consumer.Impersonates && code == http.StatusForbidden {
		f.tokens.NoteImpersonation(token.ID, f.refusedImpersonation(r, response))
	}
	switch {
	case code == http.StatusLoopDetected, code == http.StatusUnauthorized && r.consumer.Issued:
		return diagnosis.FromResponse(response) // the fault is the proxy's, not the consumer's
	case label.source == source.Forward && forward.IsGatewayFailure(response): // the shim's own 503 is plain text too
		return diagnosis.FromResponse(response)
	case answer.NeedsText(r.path, code):
		answer.ReplaceWithText(response, f.explain(r, diagnosis.FromResponse(response)).Error())
	case r.plan.IsRead() && r.plan.Target.Plain && diagnosis.IsRefusal(code):
		if err := f.unbelieved(r.plan.Target.Collection, code); err != nil {
			return err
		}
	}
	f.dropper.Apply(response, r.plan.Verb, r.plan.Drop)
	stripLabels(response.Header)
	f.origins.Strip(response.Header)
	w.Label(label.source, label.reason)
	return nil
}

func (f *forwarder) fail(w *answer.Writer, r *request, err error) {
	switch {
	case w.Started(): // an upgraded connection has no way to say it
	case refuseIfUnmet(w, err):
	case errors.Is(err, forward.ErrBody):
		w.Refuse(source.BadRequest, apierrors.NewBadRequest(err.Error()))
	case r.isWrite() && !kube.IsAnswer(err) && (r.sent.Load() || r.plan.Target.Resource == "events"):
		// A Status tells a client that its write was refused, and some then drop it. After a broken connection
		// each decides for itself, as it would without the proxy. An Event's recorder outlasts an outage only so.
		w.Abort(source.CutOff)
	default:
		f.unavailable(w, r, err)
	}
}

// stripLabels takes out the labels of a watchproxy further up.
func stripLabels(header http.Header) {
	header.Del(source.Header)
	header.Del(source.ReasonHeader)
}

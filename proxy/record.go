package proxy

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
)

// record counts an answer as its headers go out, and logs it if the access log is on. The backend may be nil.
func record(opts *Options, b *backend, r *request, outcome answer.Outcome) {
	took := time.Since(r.began)
	name, verb := b.name(), cmp.Or(r.plan.Verb, "other")
	from, reason := string(outcome.Source), string(outcome.Reason)
	opts.Metrics.Requests.WithLabelValues(name, verb, from, reason, strconv.Itoa(outcome.Code)).Inc()
	opts.Metrics.RequestDuration.WithLabelValues(name, verb, from).Observe(took.Seconds())
	if r.plan.IsRead() && outcome.Source != source.Cache && outcome.Code < http.StatusMultipleChoices {
		b.unshared.note(r.plan.Target.GroupResource(), outcome.Reason)
	}
	book(b, r, outcome)
	if !opts.Settings.AccessLog {
		return
	}

	event := opts.Log.Info().Str("cluster", name).Str("verb", verb)
	if r.plan.IsResource {
		t := &r.plan.Target
		event.Stringer("resource", t.GroupResource()).Str("subresource", t.Subresource).
			Str("namespace", t.Namespace).Str("name", t.Name)
	}
	// Never the query: an exec's command is there, and may hold a secret.
	event.Str("path", r.path).Int("code", outcome.Code).Str("source", from).Str("reason", reason).
		Str("client", r.RemoteAddr).Str("userAgent", r.UserAgent()).Dur("took", took)
	switch {
	case r.consumer == nil:
		event.Msg("request")
	case isAccepted(outcome):
		// The line waits for the name, and the answer doesn't.
		b.names.Resolve(r.consumer, r.plan.Target.Prefix, func(name string) { event.Str("user", name).Msg("request") })
	default:
		event.Str("user", b.names.Known(r.consumer)).Msg("request")
	}
}

// book puts a request in its cluster's table of usage, once its user's name is known.
func book(b *backend, r *request, outcome answer.Outcome) {
	if b == nil || b.Cluster == nil {
		return
	}
	meter, answered := r.meter, usage.Answer{
		UserAgent: r.UserAgent(), Source: outcome.Source, Reason: outcome.Reason,
		OpensWatch: r.plan.Verb == "watch" && outcome.Code <= http.StatusOK,
	}
	bookAs := func(name string) {
		answered.User = name
		b.usage.Book(meter, answered)
	}
	if r.consumer == nil {
		bookAs(usage.Unidentified)
	} else if isAccepted(outcome) {
		b.names.Resolve(r.consumer, r.plan.Target.Prefix, bookAs)
	} else if name, vouched := b.names.Vouched(r.consumer); vouched {
		bookAs(name)
	} else {
		bookAs(usage.Unidentified)
	}
}

// isAccepted reports whether an answer shows that the cluster has accepted the consumer's credential.
func isAccepted(outcome answer.Outcome) bool {
	switch outcome.Code {
	case http.StatusForbidden, http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity:
		return outcome.Source != source.Proxy
	default:
		// The shim may answer for a cluster that has not seen the credential.
		return outcome.Code < http.StatusMultipleChoices && outcome.Source != source.Shim
	}
}

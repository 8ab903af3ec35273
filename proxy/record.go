package proxy

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/accesslog"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/status"
)

// noteHeader is told of an answer as its headers go out.
func (r *request) noteHeader(outcome answer.Outcome) {
	r.timeout.stop()
	r.record(outcome)
	if isAccepted(outcome) {
		r.charge.prove()
	}
}

// record counts an answer, and begins its trail in the access log.
func (r *request) record(outcome answer.Outcome) {
	c, b, took := r.common, r.backend, time.Since(r.began)
	name, verb := b.name(), cmp.Or(r.plan.Verb, "other")
	from, reason := string(outcome.Source), string(outcome.Reason)
	c.metrics.Requests.WithLabelValues(name, verb, from, reason, strconv.Itoa(outcome.Code)).Inc()
	c.metrics.RequestDuration.WithLabelValues(name, verb, from).Observe(took.Seconds())
	if r.tokenID != "" && outcome.Code != http.StatusForbidden && isAccepted(outcome) && r.consumer.Impersonates {
		b.tokens.NoteImpersonation(r.tokenID, nil)
	}
	if r.plan.IsResource && outcome.Code < http.StatusMultipleChoices {
		b.accepted.add(r.consumer)
		b.unshared.note(&r.plan, outcome)
	}
	if outcome.Reason == source.OverLimit && outcome.Code == http.StatusTooManyRequests {
		r.noteIncident(status.IncidentOverLimit, r.w.Refusal())
	}
	if r.plan.Verb == "watch" && outcome.Code <= http.StatusOK && r.shown.Load() == nil { // it is forwarded
		forwarded := read.Ended(read.Status{Source: outcome.Source, Reason: outcome.Reason}, nil)
		r.shown.Store(&shownWatch{forwarded, r.plan.Values.Get("labelSelector"), r.plan.Values.Get("fieldSelector")})
	}
	log := c.accessLog
	if c.Settings.LogCachedReads && isUnseen(r, outcome) {
		log.Lines = &c.Log
	}
	if log.IsOn() {
		r.trail = log.Begin(&accesslog.Request{
			HTTP: r.Request, Cluster: name, Path: r.path, Plan: &r.plan, TokenID: r.tokenID, Outcome: outcome,
			UpstreamAuditID: r.w.Header().Get("Audit-Id"), Began: r.began, Answered: r.began.Add(took),
			Refusal: cmp.Or(r.w.Refusal(), r.clusterRefusal),
		})
	}
	attribute(b, r, outcome, took)
}

// isUnseen reports whether an answer has data that the cluster was not asked for by this consumer, and so has not
// audited. A view may read with the proxy's credential whatever its source.
func isUnseen(r *request, outcome answer.Outcome) bool {
	isCached := outcome.Source == source.Cache && outcome.Reason != source.Revalidated
	return isCached || r.isInView && r.plan.IsRead() && outcome.Code < http.StatusMultipleChoices
}

// attribute puts a request down to its user, in the table of usage and in its trail. Those wait for the user's name,
// and the answer doesn't.
func attribute(b *backend, r *request, outcome answer.Outcome, took time.Duration) {
	consumer, meter, trail := r.consumer, r.meter, r.trail
	answered := usage.Answer{
		User: usage.Unidentified, UserAgent: r.UserAgent(), Source: outcome.Source, Reason: outcome.Reason,
		OpensWatch: r.plan.Verb == "watch" && outcome.Code <= http.StatusOK, Took: took, ClusterTook: r.clusterTook,
	}
	if consumer == nil {
		if b != nil && b.Cluster != nil {
			b.usage.Book(meter, answered)
		}
		if trail != nil {
			trail.Identify(identity.User{})
		}
		return
	}
	named := func(name string) {
		answered.User = name
		b.usage.Book(meter, answered)
		if trail != nil {
			trail.Identify(b.names.Describe(consumer))
		}
	}
	if isAccepted(outcome) {
		b.names.Resolve(consumer, r.plan.Target.Prefix, named)
	} else if name, vouched := b.names.Vouched(consumer); vouched {
		named(name)
	} else {
		named(usage.Unidentified)
	}
}

// recordEnd must be called once, when the request is over.
func (x *exchange) recordEnd() {
	x.meter.Close()
	x.recordCut()
	if x.trail != nil {
		bytes, events := x.meter.Sent()
		x.trail.End(accesslog.End{Time: time.Now(), Bytes: bytes, Events: events, Cause: x.endCause})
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

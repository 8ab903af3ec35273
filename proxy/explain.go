package proxy

import (
	"errors"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// explainer says why a request failed: which cluster, which identity, which verb and resource, and what to do.
type explainer struct {
	cluster string
	// proxyIdentity and names are needed only for a request that has been identified.
	proxyIdentity func() string
	names         *identity.Names
}

func (e explainer) explain(r *request, err error) *diagnosis.Fault {
	attempt := diagnosis.Attempt{Cluster: e.cluster, Verb: r.plan.Verb, Path: r.path}
	if r.plan.IsResource {
		attempt.Resource, attempt.Namespace = r.plan.Target.GroupResource(), r.plan.Target.Namespace
	}
	switch {
	case r.consumer == nil:
	case r.consumer.Issued:
		attempt.Identity = e.proxyIdentity()
	default:
		attempt.Identity = e.names.Known(r.consumer)
	}
	return diagnosis.Of(attempt, err)
}

// unavailable answers 503, whatever kept the cluster from answering. On a 401, 403 or 404 Argo CD would drop the kind.
func (e explainer) unavailable(w *answer.Writer, r *request, err error) {
	status := answer.NewStatus(http.StatusServiceUnavailable, e.explain(r, err).Error())
	// client-go sends a request again if told when to, and a write that was cut off may have been applied.
	if r.plan.Handler != classify.Write || wasNeverSent(err) {
		status = answer.RetryAfter(1, status)
	}
	w.Refuse(source.Unavailable, status)
}

func wasNeverSent(err error) bool {
	_, diagnosed := errors.AsType[*diagnosis.Problem](err)
	kind := diagnosis.Of(diagnosis.Attempt{}, err).Kind
	return diagnosed || kind != diagnosis.Connection && kind != diagnosis.Timeout && kind != diagnosis.Other
}

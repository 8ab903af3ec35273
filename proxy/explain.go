package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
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

// maxRefusalBytes is far above an authorizer's refusal.
const maxRefusalBytes = 16 << 10

// refusedImpersonation returns a fault if a 403 says that the proxy may not impersonate. It leaves the body to be read.
func (e explainer) refusedImpersonation(r *request, response *http.Response) *diagnosis.Fault {
	body, err := kubeclient.Peek(response, maxRefusalBytes)
	if err != nil {
		return nil
	}
	peeked := *response
	peeked.Body = io.NopCloser(bytes.NewReader(body))
	refusal := diagnosis.FromResponse(&peeked)
	fault := e.explain(r, refusal)
	if fault.Kind != diagnosis.Impersonation {
		return nil
	}
	// Only a token's own user gets the whole manifest, since an administrator has chosen that one.
	grant := r.consumer.Token
	diagnosis.AllowImpersonation(fault, refusal.Error(), rest.ImpersonationConfig{
		UserName: grant.User, Groups: grant.Groups,
	})
	return fault
}

// unavailable answers 503, whatever kept the cluster from answering. On a 401, 403 or 404 Argo CD would drop the kind.
func (e explainer) unavailable(w *answer.Writer, r *request, err error) {
	if reason, ok := errors.AsType[*diagnosis.Problem](context.Cause(r.Context())); ok {
		err = reason // the request was given up, and err says only that
	}
	status := answer.NewStatus(http.StatusServiceUnavailable, e.explain(r, err).Error())
	// client-go sends a request again if told when to, and a write that was sent may have been applied.
	seconds, told := apierrors.SuggestsClientDelay(err)
	if told || !r.isWrite() || !r.sent.Load() || apierrors.IsUnauthorized(err) {
		status = answer.RetryAfter(max(1, seconds), status)
	}
	w.Refuse(source.Unavailable, status)
}

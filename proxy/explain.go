package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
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
	accepted      *acceptedCredentials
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
	body, err := kube.Peek(response, maxRefusalBytes)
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
	e.unavailableTo(w, r, err, e.accepted.has(r.consumer))
}

// unavailableTo tells a stranger only the kind of a fault whose words may name a server, a file or an identity.
func (e explainer) unavailableTo(w *answer.Writer, r *request, err error, isKnown bool) {
	if reason, ok := errors.AsType[*diagnosis.Problem](context.Cause(r.Context())); ok {
		err = reason // the request was given up, and err says only that
	}
	fault := e.explain(r, err)
	message := fault.Error()
	if !isKnown && !isPublic(err) {
		cluster := "this cluster"
		if strings.HasPrefix(r.root, apipath.ClustersRoot) { // the caller has named it
			cluster = fmt.Sprintf("cluster %q", e.cluster)
		}
		message = fmt.Sprintf("watchproxy can't use %s, because of a fault of the kind %q. "+
			"`watchproxy status errors` has its cause and cure", cluster, fault.Kind)
	}
	status := answer.NewStatus(http.StatusServiceUnavailable, message)
	// client-go sends a request again if told when to, and a write that was sent may have been applied.
	seconds, told := apierrors.SuggestsClientDelay(err)
	if told || !r.isWrite() || !r.sent.Load() || apierrors.IsUnauthorized(err) {
		status = answer.RetryAfter(max(1, seconds), status)
	}
	w.Refuse(source.Unavailable, status)
}

// isPublic reports whether an error holds only the cluster's own answer, or the proxy's fixed words.
func isPublic(err error) bool {
	if _, isFault := errors.AsType[*diagnosis.Fault](err); isFault {
		return false
	}
	if problem, ok := errors.AsType[*diagnosis.Problem](err); ok {
		return slices.Contains([]diagnosis.Kind{diagnosis.RBAC, diagnosis.NotFound, diagnosis.Unavailable, diagnosis.Other}, problem.Kind)
	}
	return kube.IsAnswer(err)
}

// maxAccepted bounds the credentials that are remembered. One that is forgotten is told less of a fault.
const maxAccepted = 10_000

// acceptedCredentials are those for which a cluster has served a resource.
type acceptedCredentials struct{ keys *lru.Cache[string, struct{}] }

func newAcceptedCredentials() *acceptedCredentials {
	keys, _ := lru.New[string, struct{}](maxAccepted) // fails only for a size below 1
	return &acceptedCredentials{keys}
}

func (a *acceptedCredentials) note(r *request, outcome answer.Outcome) {
	if r.plan.IsResource && outcome.Code < http.StatusMultipleChoices && r.consumer.HasBearer() {
		a.keys.Add(r.consumer.Key, struct{}{})
	}
}

func (a *acceptedCredentials) has(c *identity.Consumer) bool {
	return c.Issued || c.IsProxy || a.keys.Contains(c.Key)
}

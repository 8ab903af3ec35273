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

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// explain says why a request failed: which cluster, which identity, which verb and resource, and what to do.
func (r *request) explain(err error) *diagnosis.Fault {
	attempt := diagnosis.Attempt{Cluster: r.backend.Name, Verb: r.plan.Verb, Path: r.path}
	if r.plan.IsResource {
		attempt.Resource, attempt.Namespace = r.plan.Target.GroupResource(), r.plan.Target.Namespace
	}
	switch {
	case r.consumer == nil:
	case r.consumer.Issued:
		attempt.Identity = r.backend.Cluster.Identity()
	default:
		attempt.Identity = r.backend.names.Known(r.consumer)
	}
	return diagnosis.Of(attempt, err)
}

// maxRefusalBytes is far above an authorizer's refusal.
const maxRefusalBytes = 16 << 10

// noteRefusal reads a forwarded 403 for the audit log, and for the status of an issued token that acts as a user.
// It leaves the body to be read.
func (r *request) noteRefusal(response *http.Response) {
	token := r.consumer.Token
	actsAsUser := token != nil && r.consumer.Impersonates
	if !actsAsUser && r.common.accessLog.Audit == nil {
		return
	}
	var fault *diagnosis.Fault
	if body, err := kube.Peek(response, maxRefusalBytes); err == nil {
		peeked := *response
		peeked.Body = io.NopCloser(bytes.NewReader(body))
		refusal := diagnosis.FromResponse(&peeked)
		if r.clusterRefusal = refusal.Error(); actsAsUser {
			fault = r.refusedImpersonation(refusal)
		}
	}
	if actsAsUser {
		r.backend.tokens.NoteImpersonation(token.ID, fault)
	}
}

// refusedImpersonation returns a fault if a 403 says that the proxy may not impersonate.
func (r *request) refusedImpersonation(refusal error) *diagnosis.Fault {
	fault := r.explain(refusal)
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
func (r *request) unavailable(err error) {
	r.unavailableTo(err, r.backend.accepted.has(r.consumer))
}

// unavailableTo tells a stranger only the kind of a fault whose words may name a server, a file or an identity.
func (r *request) unavailableTo(err error, isKnown bool) {
	if reason, ok := errors.AsType[*diagnosis.Problem](context.Cause(r.Context())); ok {
		err = reason // the request was given up, and err says only that
	}
	fault := r.explain(err)
	message := fault.Error()
	if !isKnown && !isPublic(err) {
		cluster := "this cluster"
		if strings.HasPrefix(r.root, apipath.ClustersRoot) { // the caller has named it
			cluster = fmt.Sprintf("cluster %q", r.backend.Name)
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
	r.w.Refuse(source.Unavailable, status)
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

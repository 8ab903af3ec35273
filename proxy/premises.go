package proxy

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/mark"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/status"
)

// guard holds each consumer's requests to the premises that they rest on.
type guard struct {
	name     string
	premises cluster.Premises
}

// admit returns why a consumer's request must not go to the cluster. The mark is that of its URL or its tunnel.
// It also has each later request of the consumer checked, since a watch can outlast the server that it began on.
func (g guard) admit(r *request, printed mark.Mark) error {
	c, prefix := r.consumer, r.plan.Target.Prefix
	if err := g.premises.CheckURL(r.Context(), printed); err != nil {
		return err
	}
	if c.Token != nil {
		if err := g.premises.CheckToken(r.Context(), c.Token.Marks[g.name]); err != nil {
			return err
		}
	}
	switch {
	case c.Token != nil && c.Impersonates:
		c.MaySend = func(ctx context.Context) error { return g.checkImpersonation(ctx, c, prefix) }
	case !c.Issued && !c.IsProxy:
		c.MaySend = func(ctx context.Context) error { return g.checkCredential(ctx, c) }
	default:
		return nil
	}
	return c.MaySend(r.Context())
}

// unmetPremise is the answer to a consumer that can't be served while a premise fails.
type unmetPremise struct{ *apierrors.StatusError }

func (u unmetPremise) Unwrap() error { return u.StatusError }

func (g guard) checkCredential(ctx context.Context, c *identity.Consumer) error {
	holds, err := g.premises.CheckCredential(ctx, c.HasBearer())
	if holds || err != nil {
		return err
	}
	return unmetPremise{apierrors.NewUnauthorized("the gateway in front of this cluster doesn't check such credentials, so " +
		"watchproxy can't tell whose this is. Use a token from `watchproxy kubeconfig --as USER` or `--as-proxy`")}
}

func (g guard) checkImpersonation(ctx context.Context, c *identity.Consumer, prefix string) error {
	why, err := g.premises.CheckImpersonation(ctx, prefix, c.Impersonation())
	if why == "" {
		return err
	}
	fault := &diagnosis.Fault{Cluster: g.name, Cause: "impersonation has no effect: " + why, Cure: g.premises.Cost(status.Impersonation)}
	return unmetPremise{answer.NewStatus(http.StatusForbidden, fault.Error())}
}

// refuseIfUnmet answers a request that a premise stands against, and reports whether the error was that.
func refuseIfUnmet(w *answer.Writer, err error) bool {
	if unmet, ok := errors.AsType[unmetPremise](err); ok {
		refuseIdentity(w, unmet.StatusError)
		return true
	}
	if other, ok := errors.AsType[*cluster.OtherClusterError](err); ok {
		w.Refuse(source.OtherCluster, answer.NewStatus(http.StatusServiceUnavailable, other.Error()))
		return true
	}
	return false
}

func refuseIdentity(w *answer.Writer, refusal *apierrors.StatusError) {
	reason := source.Forbidden
	if apierrors.IsUnauthorized(refusal) {
		reason = source.Unauthenticated
	}
	w.Refuse(reason, refusal)
}

var errGateway = &diagnosis.Problem{
	Kind: diagnosis.Other, Cause: "a gateway has taken the API server's place, so nothing is shared",
	Cure: "See `watchproxy status premises`.",
}

// sharedTransport fills the cache, and sends nothing while what it gets may not be everybody's.
type sharedTransport struct {
	premises cluster.Premises
	next     http.RoundTripper
}

func (t sharedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if holds, err := t.premises.Check(r.Context(), status.SameAnswers); !holds {
		return nil, cmp.Or[error](err, errGateway)
	}
	return t.next.RoundTrip(r)
}

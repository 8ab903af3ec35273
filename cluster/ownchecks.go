package cluster

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/traffic"
)

const (
	// maxImpersonated bounds the users whose impersonation is remembered. Forgetting one costs a request.
	maxImpersonated = 10_000
	// maxReviewBytes is far above the rules of any user.
	maxReviewBytes = 8 << 20
)

// ownChecks are the checks that the proxy's credential makes through whichever server is in use.
type ownChecks struct {
	cluster  *Cluster
	rbacOnly *check
	uid      *check
	// impersonation is by user, since a gateway that drops the headers would pass a check for its own user's name.
	impersonation *lru.Cache[impersonated, *check]
	// lastImpersonation is the latest evidence for any user.
	lastImpersonation atomic.Pointer[evidence]
}

type impersonated struct{ prefix, user string }

func newOwnChecks(c *Cluster) *ownChecks {
	o := &ownChecks{cluster: c}
	o.rbacOnly, o.uid = newCheck(c.life, o.askRBACOnly), newUIDCheck(c.life, c.askUID)
	o.impersonation, _ = lru.New[impersonated, *check](maxImpersonated) // fails only for a size below 1
	return o
}

func (o *ownChecks) client() kube.Client {
	return kube.Client{Transport: o.cluster.asProxy, MaxBytes: maxReviewBytes}
}

// askRBACOnly relies on a rules review being incomplete if a webhook is anywhere among the authorizers.
// No other built-in authorizer denies. The evidence is brief, since the server reloads them with no restart.
func (o *ownChecks) askRBACOnly(ctx context.Context) (evidence, error) {
	if !o.cluster.HasCredential() {
		return refuted("the proxy has no credential to ask with", briefLife), nil
	}
	const kind = "SelfSubjectRulesReview"
	request := kube.NewPost(traffic.For(ctx, traffic.Review), "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
		[]byte(`{"apiVersion":"authorization.k8s.io/v1","kind":"`+kind+`","spec":{"namespace":"default"}}`))
	review, err := kube.JSON[authorizationv1.SelfSubjectRulesReview](o.client(), request)
	switch {
	case kube.Code(err) == http.StatusNotFound, err == nil && review.Kind != kind:
		return refuted("the cluster serves no "+kind, time.Minute), nil
	case err != nil:
		return evidence{}, err
	case review.Status.Incomplete:
		return refuted("a rules review is incomplete, as it is with an authorizer webhook", time.Minute), nil
	default:
		return shown("a rules review is complete", briefLife), nil
	}
}

// impersonating returns the check for a request's Impersonate-* headers or, with none, for the config's.
func (o *ownChecks) impersonating(prefix string, header http.Header) *check {
	if header.Get(impersonateUser) == "" {
		header = o.cluster.credentials.link.Load().profile.impersonation
	}
	key := impersonated{prefix, header.Get(impersonateUser)}
	if known, ok := o.impersonation.Get(key); ok {
		return known
	}
	fresh := newCheck(o.cluster.life, func(ctx context.Context) (evidence, error) {
		found, err := o.askImpersonation(ctx, key, header)
		if err == nil {
			o.lastImpersonation.Store(&found)
		}
		return found, err
	})
	if known, ok, _ := o.impersonation.PeekOrAdd(key, fresh); ok {
		return known
	}
	return fresh
}

func (o *ownChecks) askImpersonation(ctx context.Context, as impersonated, header http.Header) (evidence, error) {
	s, err := o.cluster.servers.await(ctx)
	if err != nil {
		return evidence{}, err
	}
	isAPIServer, err := s.isAPIServer.require(ctx)
	if err != nil {
		return evidence{}, err
	}
	if isAPIServer.holds {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, recheckWait) // a review can hang in admission while reads work
		defer cancel()
	}

	request := kube.NewPost(traffic.For(ctx, traffic.Review), as.prefix+"/apis/authentication.k8s.io/v1/selfsubjectreviews",
		[]byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`))
	maps.Copy(request.Header, header)
	review, err := kube.JSON[authenticationv1.SelfSubjectReview](o.client(), request)
	user := review.Status.UserInfo.Username
	if kube.Code(err) == http.StatusForbidden {
		if diagnosis.Of(diagnosis.Attempt{}, err).Kind == diagnosis.Impersonation {
			return shown("the cluster judges the proxy's right to impersonate", briefLife), nil
		}
		user, _, _ = diagnosis.Refusal(err.Error()) // servers before 1.28 refuse the review, and say to whom
	}
	switch {
	case user == as.user:
		return shown(fmt.Sprintf("the cluster takes the proxy for %q when it asks to act as that user", user), lastingLife), nil
	case user != "":
		return refuted(fmt.Sprintf("the cluster takes the proxy for %q when it asks to act as %q", user, as.user), briefLife), nil
	case isAPIServer.holds:
		return shown("TLS ends in an API server", lastingLife), nil
	case err != nil && (kube.IsTransient(err) || kube.Code(err) == http.StatusUnauthorized):
		return evidence{}, err
	default:
		return refuted(fmt.Sprintf("the gateway won't say whether the proxy acts as %q", as.user), briefLife), nil
	}
}

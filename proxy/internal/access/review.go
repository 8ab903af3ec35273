package access

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	Allowed         Verdict = "allowed"
	Denied          Verdict = "denied"
	Unauthenticated Verdict = "unauthenticated"
	// Unknown is a check that failed.
	Unknown Verdict = "unknown"
)

const (
	reviewTimeout  = 10 * time.Second
	maxReviewBytes = 1 << 20
)

// Question is whether a consumer may list or watch a collection.
type Question struct {
	Consumer *identity.Consumer
	Verb     string
	apipath.Collection
	Selector query.Selector
}

// key is a hash, so that a long selector costs no more to remember than a short one.
type key [sha256.Size]byte

func (q *Question) key() key {
	return sha256.Sum256(fmt.Appendf(nil, "%s %s %s %q %q", q.Consumer.Key, q.Verb, q.Path(), q.Selector.Labels, q.Selector.Fields))
}

// ask puts the question to the cluster, as the consumer.
func (q *Question) ask(ctx context.Context) Verdict {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	// The right to impersonate can depend on the verb, and a review's own verb is "create".
	if !q.Consumer.Impersonates {
		if verdict, answered := q.review(ctx); answered {
			return verdict
		}
	}
	return q.try(ctx)
}

func (q *Question) attributes() *authorizationv1.ResourceAttributes {
	attributes := &authorizationv1.ResourceAttributes{Verb: q.Verb, Group: q.Group, Version: q.Version, Resource: q.Resource, Namespace: q.Namespace}
	if name := q.Selector.Pinned(query.NameField); len(content.IsPathSegmentName(name)) == 0 {
		attributes.Name = name
	}
	if q.Selector.Labels != "" {
		attributes.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: q.Selector.Labels}
	}
	if q.Selector.Fields != "" {
		attributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: q.Selector.Fields}
	}
	return attributes
}

// review sends a SelfSubjectAccessReview. It reports false where the cluster is there, and the review is not.
func (q *Question) review(ctx context.Context) (verdict Verdict, answered bool) {
	const groupVersion = "authorization.k8s.io/v1"
	body, _ := json.Marshal(authorizationv1.SelfSubjectAccessReview{ // it always encodes
		TypeMeta: metav1.TypeMeta{APIVersion: groupVersion, Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: q.attributes()},
	})
	request := kubeclient.NewPost(ctx, q.Prefix+"/apis/"+groupVersion+"/selfsubjectaccessreviews", body)
	answer, err := kubeclient.JSON[authorizationv1.SelfSubjectAccessReview](q.client(), request)
	switch code := kubeclient.Code(err); {
	case code == http.StatusUnauthorized:
		return Unauthenticated, true
	case err != nil:
		return Unknown, code == http.StatusTooManyRequests || !kubeclient.IsAnswer(err)
	case answer.Status.Allowed:
		return Allowed, true
	default:
		// An authorizer that failed has refused nobody.
		return Denied, answer.Kind == "SelfSubjectAccessReview" && answer.Status.EvaluationError == ""
	}
}

// try sends the cheapest real request that has the question's attributes, and reads only its status.
func (q *Question) try(ctx context.Context) Verdict {
	values, accept := q.Selector.Values(), wire.MetadataAccept
	if q.Verb == "watch" {
		values.Set("watch", "true")
		values.Set("resourceVersion", "1") // long expired, so the server prepares no initial events
	} else {
		values.Set("limit", "1")
		accept = wire.ListAccept(accept)
	}
	response, err := q.client().Do(kubeclient.NewGet(ctx, q.Path(), values, accept))
	code := kubeclient.Code(err)
	if err == nil {
		_ = response.Body.Close()
		code = response.StatusCode
	}
	switch code {
	case http.StatusOK, http.StatusGone:
		return Allowed
	case http.StatusUnauthorized:
		return Unauthenticated
	case http.StatusForbidden:
		return Denied
	default:
		return Unknown
	}
}

func (q *Question) client() kubeclient.Client {
	return kubeclient.Client{Transport: q.Consumer, MaxBytes: maxReviewBytes}
}

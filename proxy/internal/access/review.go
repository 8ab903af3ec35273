package access

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

// maxReviewBytes is far above a review, which repeats the selectors.
const maxReviewBytes = 1 << 20

// answer is what the cluster said to one question.
type answer struct {
	verdict Verdict
	// grant is set if RBAC allowed it, at the cluster's root.
	grant rbac.Grant
	// err is why the verdict is Unknown, if a request failed.
	err error
	// isMaster is set if it was allowed since the user may do anything.
	isMaster bool
	// reviewed and accepted are when the right and the credential were asked about, if that was before this question.
	reviewed, accepted time.Time
}

// failure is the answer that a failed request amounts to.
func failure(err error) answer {
	if kube.Code(err) == http.StatusUnauthorized {
		return answer{verdict: Unauthenticated}
	}
	return answer{verdict: Unknown, err: err}
}

// sendReview asks by a SelfSubjectAccessReview.
func sendReview(ctx context.Context, q Question) answer {
	const groupVersion = "authorization.k8s.io/v1"
	body, _ := json.Marshal(authorizationv1.SelfSubjectAccessReview{ // it always encodes
		TypeMeta: metav1.TypeMeta{APIVersion: groupVersion, Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributesOf(q)},
	})
	request := kube.NewPost(ctx, q.Prefix+"/apis/"+groupVersion+"/selfsubjectaccessreviews", body)
	client := kube.Client{Transport: q.Consumer, MaxBytes: maxReviewBytes}
	review, err := kube.JSON[authorizationv1.SelfSubjectAccessReview](client, request)
	switch {
	case err != nil:
		return failure(err)
	case review.Status.Allowed:
		return allowedBy(q, review.Status.Reason)
	case review.Kind != "SelfSubjectAccessReview" || review.Status.EvaluationError != "":
		return answer{verdict: Unknown} // an authorizer that failed has refused nobody
	default:
		return answer{verdict: Denied}
	}
}

func allowedBy(q Question, reason string) answer {
	var grant rbac.Grant
	if q.Prefix == "" { // a kcp workspace has roles of its own, which are not followed
		grant = rbac.ParseReason(reason)
	}
	// RBAC's word on anyName holds for every name, but another authorizer's might not.
	if q.Verb == "get" && q.Name == "" && grant.IsZero() {
		return answer{verdict: Denied}
	}
	return answer{verdict: Allowed, grant: grant}
}

func attributesOf(q Question) *authorizationv1.ResourceAttributes {
	s := q.scope()
	attributes := &authorizationv1.ResourceAttributes{
		Verb: q.Verb, Group: q.Group, Version: q.Version, Resource: q.Resource,
		Namespace: s.authorizedIn(), Name: s.authorizedName(),
	}
	if q.Selector.Labels != "" {
		attributes.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: q.Selector.Labels}
	}
	if q.Selector.Fields != "" {
		attributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: q.Selector.Fields}
	}
	return attributes
}

// hasRealRequest reports whether sendRequest can ask the question.
func hasRealRequest(q Question) bool { return q.Verb != "get" || q.Name != "" }

// sendRequest asks by the cheapest real request that has the question's attributes, and reads only its status.
func sendRequest(ctx context.Context, q Question) answer {
	path, values, accept := q.Path(), q.Selector.Values(), wire.MetadataAccept
	switch q.Verb {
	case "get":
		path += "/" + q.Name
	case "watch":
		values.Set("watch", "true")
		values.Set("resourceVersion", "1") // long expired, so the server prepares no initial events
	default:
		values.Set("limit", "1")
		accept = wire.ListAccept(accept)
	}
	response, err := kube.Client{Transport: q.Consumer}.Do(kube.NewGet(ctx, path, values, accept))
	code := kube.Code(err)
	if err == nil {
		_ = response.Body.Close()
		code = response.StatusCode
	}
	switch code {
	case http.StatusOK, http.StatusGone:
		return answer{verdict: Allowed}
	case http.StatusForbidden:
		return answer{verdict: Denied}
	default:
		return failure(err)
	}
}

package fleetview

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// maxReviewBytes is far above a question with the longest selectors that are in use.
const maxReviewBytes = 256 << 10

var (
	selfReviews = authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews")
	readVerbs   = []string{"get", "list", "watch"}
)

func isSelfReview(t apipath.Target) bool {
	return t.GroupVersionResource == selfReviews && t.Namespace == "" && t.Name == ""
}

// serveReview answers the question that dashboards ask before they read. It is a POST, but changes nothing.
// A read is allowed if any member allows it, since the fleet then answers it.
func serveReview(x *exchange) error {
	var review authorizationv1.SelfSubjectAccessReview
	document, err := io.ReadAll(http.MaxBytesReader(x.w, x.r.Body, maxReviewBytes))
	if err == nil {
		err = wire.Unmarshal(document, &review)
	}
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("reading the SelfSubjectAccessReview: %v", err))
	}
	review.SetGroupVersionKind(selfReviews.GroupVersion().WithKind("SelfSubjectAccessReview"))
	review.Status = authorizationv1.SubjectAccessReviewStatus{}
	if asksToWrite(review.Spec) {
		review.Status.Reason = errReadOnly.Error()
		writeJSON(x.w, http.StatusCreated, string(wire.JSON), review)
		return nil
	}

	c := x.call()
	c.body, _ = json.Marshal(review) // a review always encodes
	all := gather(x.fan, briefPatience, func(ctx context.Context, m Member) (bool, http.Header, error) {
		var decided authorizationv1.SelfSubjectAccessReview
		document, header, err := x.fan.read(ctx, m, c)
		if err == nil {
			err = json.Unmarshal(document, &decided)
		}
		return decided.Status.Allowed, header, err
	})
	if err := all.failure(); err != nil {
		return err
	}
	allowing := slices.DeleteFunc(all.answered(), func(r reply[bool]) bool { return !r.value })
	if len(allowing) > 0 {
		review.Status.Allowed, review.Status.Reason = true, "allowed in "+named(allowing.names())
	}
	x.warn(all.warnings())
	writeJSON(x.w, http.StatusCreated, string(wire.JSON), review)
	return nil
}

func asksToWrite(spec authorizationv1.SelfSubjectAccessReviewSpec) bool {
	if a := spec.ResourceAttributes; a != nil {
		readable := a.Subresource == "" || slices.Contains(readableSubresources, a.Subresource)
		return !readable || !slices.Contains(readVerbs, a.Verb)
	}
	return spec.NonResourceAttributes != nil && spec.NonResourceAttributes.Verb != "get"
}

package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/status"
)

const authenticationGroup = "authentication.k8s.io"

// isMissing reports an endpoint that a working server lacks or withholds.
func (f *failure) isMissing() bool {
	return f.code == http.StatusNotFound || f.code == http.StatusForbidden && f.Kind != diagnosis.Impersonation
}

// checkConnection reports whether the cluster answers, and accepts the credential.
func (e *exam) checkConnection(ctx context.Context, own client) bool {
	var info version.Info
	f := own.do(ctx, get("/version"), &info)
	switch {
	case f == nil:
		e.ok("connection", "The server answers, with version "+cmp.Or(info.GitVersion, "unknown")+".")
	case f.isMissing():
		e.ok("connection", "The server answers.")
	case f.Kind == diagnosis.Impersonation:
		e.refusedImpersonation(f, e.entry.Config.Impersonate)
		return false
	case f.Kind == diagnosis.Credential, f.Kind == diagnosis.ExecPlugin:
		e.fault("credential", f.Fault)
		return false
	default:
		e.fault("connection", f.Fault)
		return false
	}
	if e.entry.Config.Insecure {
		e.note("connection", "insecure-skip-tls-verify is set, so whoever is on the way can read consumers' tokens.")
	}
	return true
}

// checkCredential asks who the proxy is. Servers before 1.28 can't say, which is no fault.
func (e *exam) checkCredential(ctx context.Context, own client) {
	user, f := own.whoAmI(ctx)
	switch {
	case f == nil:
		e.user = user
		e.ok("credential", fmt.Sprintf("The cluster knows %s as user %q.", own.identity, e.user))
	case f.Kind == diagnosis.Credential: // it was taken for anonymous
		e.fault("credential", f.Fault)
	default:
		e.note("credential", "The cluster does not reject "+own.identity+", but won't say whose it is.")
	}
}

func (c client) whoAmI(ctx context.Context) (string, *failure) {
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	reviews := schema.GroupResource{Group: authenticationGroup, Resource: "selfsubjectreviews"}
	f := c.do(ctx, create(reviews, []byte("{}")), &review)
	return review.Status.UserInfo.Username, f
}

func create(review schema.GroupResource, body []byte) call {
	return call{
		Attempt: diagnosis.Attempt{
			Verb:     "create",
			Resource: review,
			Path:     "/apis/" + review.Group + "/v1/" + review.Resource,
		},
		method:      http.MethodPost,
		contentType: "application/json",
		body:        body,
	}
}

// checkImpersonation returns the client that stands for a consumer. It passes only if the cluster calls that
// consumer by name: a request that merely succeeds may have lost its impersonation on the way.
func (e *exam) checkImpersonation(ctx context.Context, own client, premises cluster.Premises) (client, bool) {
	consumer, user, header := own, e.entry.Config.Impersonate.UserName, http.Header{}
	if e.As != "" {
		consumer, user = own.as(e.As, e.AsGroups), e.As
		header = http.Header{"Impersonate-User": {e.As}, "Impersonate-Group": e.AsGroups}
	}
	if user == "" {
		return own, true
	}
	named, f := consumer.whoAmI(ctx)
	if f != nil && f.isMissing() {
		named, _, _ = diagnosis.Refusal(f.message)
	}
	if f != nil && f.Kind == diagnosis.Impersonation {
		e.refusedImpersonation(f, rest.ImpersonationConfig{UserName: e.As, Groups: e.AsGroups})
		return consumer, false
	}
	switch why, err := premises.CheckImpersonation(ctx, "", header); {
	case err != nil:
		e.fault("impersonation", diagnosis.Of(diagnosis.Attempt{Identity: consumer.identity}, err))
	case why != "":
		e.fault("impersonation", &diagnosis.Fault{
			Kind: diagnosis.Impersonation, Identity: consumer.identity, Cause: why, Cure: premises.Cost(status.Impersonation),
		})
	case named == "":
		e.note("impersonation", fmt.Sprintf("The cluster won't say whether the proxy acts as %q, but it is an API server.", user))
		return consumer, true
	default:
		e.ok("impersonation", fmt.Sprintf("The proxy may act as %q.", user))
		return consumer, true
	}
	return consumer, false
}

func (e *exam) refusedImpersonation(f *failure, as rest.ImpersonationConfig) {
	diagnosis.AllowImpersonation(f.Fault, f.message, as)
	e.fault("impersonation", f.Fault)
}

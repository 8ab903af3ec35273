package identity

import (
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// Fleet is a request's identity for several clusters.
type Fleet struct {
	// Clusters are those that the token names. The slice is shared.
	Clusters []string
	// Header has the token, the impersonation and the origin, for each cluster's Identifier to judge again.
	Header http.Header
}

// IdentifyFleet accepts only an issued token. Any other is one cluster's, and must not be shown to the rest.
// It takes a WebSocket's token out of the request's subprotocols. The keyring is nil when issued tokens are off.
func IdentifyFleet(r *http.Request, tokens *token.Keyring) (Fleet, *apierrors.StatusError) {
	const cure = "Get one with `watchproxy kubeconfig --fleet --as USER`"
	authorization, issued := takeCredential(r)
	switch {
	case authorization == "":
		return Fleet{}, apierrors.NewUnauthorized("the fleet needs a token that watchproxy has issued. " + cure)
	case tokens == nil:
		return Fleet{}, answer.NewStatus(http.StatusForbidden, "the fleet takes only tokens that watchproxy has "+
			"issued, and this watchproxy has --issued-tokens=false. Your token was sent nowhere")
	case issued == "":
		return Fleet{}, answer.NewStatus(http.StatusForbidden, "the fleet takes only tokens that watchproxy has "+
			"issued, since one cluster's token must never reach another. Yours was sent nowhere. "+cure)
	}
	grant, err := tokens.Read(issued)
	if err != nil {
		return Fleet{}, apierrors.NewUnauthorized(err.Error())
	}
	header := http.Header{"Authorization": {"Bearer " + issued}}
	for name, values := range r.Header {
		if strings.HasPrefix(name, impersonatePrefix) {
			header[name] = values
		}
	}
	for _, name := range originHeaders {
		if values := r.Header[name]; values != nil {
			header[name] = values
		}
	}
	return Fleet{Clusters: grant.Clusters, Header: header}, nil
}

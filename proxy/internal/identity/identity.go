// Package identity says who a request is from, and carries that identity upstream.
//
// A consumer's own credential goes to the cluster unchanged, and the cluster alone judges it. A token that
// watchproxy issued never leaves the proxy: its requests go up with the proxy's credential, impersonating its user.
package identity

import (
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/token"
)

// Identifier identifies the requests to one cluster.
type Identifier struct {
	Cluster string
	// NoCredential sends a request with its own headers alone, and AsProxy with the proxy's credential.
	NoCredential, AsProxy http.RoundTripper
	// ProxyImpersonates reports whether AsProxy acts as a user that the proxy's context names.
	ProxyImpersonates func() bool
	// IsOwn, which may be nil, reports whether an Authorization header is the proxy's own.
	IsOwn func(authorization string) bool
	// Tokens is nil when issued tokens are off.
	Tokens         *token.Keyring
	AllowAnonymous bool
	Certificates   Certificates
}

// Identify reads a request's credential. It takes a WebSocket's token out of the request's subprotocols.
func (id *Identifier) Identify(r *http.Request) (*Consumer, *apierrors.StatusError) {
	c := &Consumer{transport: id.NoCredential, origin: originOf(r)}
	for name, values := range r.Header {
		if strings.HasPrefix(name, impersonatePrefix) {
			c.impersonate(name, values)
		}
	}
	authorization, issued := takeCredential(r)
	if issued != "" {
		c.Key = keyOf(issued, c.impersonation)
		return c, id.acceptIssued(c, issued)
	}
	if certificate := id.Certificates.presented(r); certificate != nil {
		id.acceptCertificate(c, certificate)
		return c, nil
	}
	c.Key = keyOf(authorization, c.impersonation)
	c.Anonymous = authorization == ""
	switch {
	case !c.Anonymous:
		c.authorization, c.IsProxy = authorization, id.isOwn(authorization)
	case id.Certificates.offered(r): // even with AllowAnonymous: its holder does not mean to be nobody
		return nil, apierrors.NewUnauthorized(fmt.Sprintf("this client certificate has expired, or is not the one "+
			"that watchproxy holds for cluster %q, and no other can be forwarded. Send that one, or a bearer token",
			id.Cluster))
	case !id.AllowAnonymous:
		return nil, apierrors.NewUnauthorized("watchproxy needs a bearer token. Send your own token for the cluster, " +
			"which is forwarded; or, since a client certificate can't be, one from `watchproxy kubeconfig --as USER`. " +
			"With --accept-cluster-certificates it also accepts the certificate that it holds for the cluster")
	}
	return c, nil
}

func (id *Identifier) isOwn(authorization string) bool {
	return id.IsOwn != nil && id.IsOwn(authorization)
}

// takeCredential returns a request's credential as an Authorization header, and the token of ours that is in it.
func takeCredential(r *http.Request) (authorization, issued string) {
	authorization = r.Header.Get("Authorization")
	bearer := takeBearerProtocol(r.Header)
	if authorization == "" && bearer != "" {
		authorization = "Bearer " + bearer
	}
	user, password, _ := r.BasicAuth()
	return authorization, findIssued(authorization, user, password)
}

// findIssued returns a token of ours however it is wrapped, since none may reach the cluster.
func findIssued(texts ...string) string {
	// The prefix alone turns up by chance inside other tokens. With the start of a JWT it doesn't.
	const unmistakable = token.Prefix + "eyJ"
	for _, text := range texts {
		for word := range strings.FieldsSeq(text) {
			if token.IsIssued(word) || strings.Contains(word, unmistakable) {
				return word
			}
		}
	}
	return ""
}

func (id *Identifier) acceptIssued(c *Consumer, bearer string) *apierrors.StatusError {
	if id.Tokens == nil {
		return apierrors.NewUnauthorized("this watchproxy accepts no issued tokens: " +
			"send your own token for the cluster")
	}
	grant, err := id.Tokens.Verify(bearer, id.Cluster)
	c.tokenID = grant.ID
	if err != nil {
		return apierrors.NewUnauthorized(err.Error())
	}
	actsAsUser := grant.User != "" || id.ProxyImpersonates()
	if c.Impersonates && actsAsUser {
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
			Message: fmt.Sprintf("cluster %q: this issued token already acts as a user, "+
				"and Kubernetes has no nested impersonation: drop --as, or send your own token for the cluster",
				id.Cluster),
		}}
	}
	if grant.User != "" {
		c.impersonate(impersonateUser, []string{grant.User})
		if len(grant.Groups) > 0 {
			c.impersonate(impersonateGroup, grant.Groups)
		}
	}
	c.transport, c.Issued, c.Impersonates = id.AsProxy, true, c.Impersonates || actsAsUser
	c.Token = &grant
	c.verify = func() error {
		_, err := id.Tokens.Verify(bearer, id.Cluster)
		return err
	}
	return nil
}

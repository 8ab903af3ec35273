// Package identity says who a request is from, and carries that identity upstream.
package identity

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/token"
)

const (
	impersonatePrefix = "Impersonate-"
	impersonateUser   = "Impersonate-User"
	protocolHeader    = "Sec-Websocket-Protocol"
	// bearerProtocol is how a browser, which can set no header on a WebSocket, sends its token.
	bearerProtocol = "base64url.bearer.authorization.k8s.io."
)

// Identifier identifies the requests to one cluster.
type Identifier struct {
	Cluster string
	// Bare carries no credential, and Own the proxy's.
	Bare, Own http.RoundTripper
	// OwnImpersonates reports whether Own acts as a user that the proxy's context names.
	OwnImpersonates func() bool
	// Tokens is nil when issued tokens are off.
	Tokens         *token.Keyring
	AllowAnonymous bool
}

// Consumer is a credential, and whom it acts as. As a RoundTripper it sends requests as that consumer.
type Consumer struct {
	// Key tells consumers apart. It is a hash, and gives no credential away.
	Key string
	// Issued is set for a token of ours, whose requests go up with the proxy's credential.
	Issued       bool
	Anonymous    bool
	Impersonates bool

	transport http.RoundTripper
	// header is the credential and the impersonation, as they go upstream.
	header    http.Header
	userAgent []string
	verify    func() error
}

// Identify reads a request's credential. It takes a WebSocket's token out of the request's subprotocols.
func (id *Identifier) Identify(r *http.Request) (*Consumer, *apierrors.StatusError) {
	c := &Consumer{transport: id.Bare, header: http.Header{}, userAgent: r.Header["User-Agent"]}
	for name, values := range r.Header {
		if strings.HasPrefix(name, impersonatePrefix) {
			c.header[name], c.Impersonates = values, true
		}
	}
	authorization := r.Header.Get("Authorization")
	if bearer := takeBearerProtocol(r.Header); authorization == "" && bearer != "" {
		authorization = "Bearer " + bearer
	}
	user, password, _ := r.BasicAuth()
	if issued := findIssued(authorization, user, password); issued != "" {
		c.Key = keyOf(issued, c.header)
		return c, id.acceptIssued(c, issued)
	}
	c.Key = keyOf(authorization, c.header)
	if c.Anonymous = authorization == ""; !c.Anonymous {
		c.header.Set("Authorization", authorization)
	} else if !id.AllowAnonymous {
		return nil, apierrors.NewUnauthorized("watchproxy needs a bearer token. Send your own token for the cluster, " +
			"which is forwarded; or, since a client certificate can't be, one from `watchproxy kubeconfig --as USER`")
	}
	return c, nil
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
		return apierrors.NewUnauthorized("this watchproxy accepts no issued tokens: send your own token for the cluster")
	}
	grant, err := id.Tokens.Verify(bearer, id.Cluster)
	if err != nil {
		return apierrors.NewUnauthorized(err.Error())
	}
	actsAsUser := grant.User != "" || id.OwnImpersonates()
	if c.Impersonates && actsAsUser {
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
			Message: fmt.Sprintf("cluster %q: this issued token already acts as a user, and Kubernetes has no nested impersonation: "+
				"drop --as, or send your own token for the cluster", id.Cluster),
		}}
	}
	if grant.User != "" {
		c.header.Set(impersonateUser, grant.User)
		if len(grant.Groups) > 0 {
			c.header["Impersonate-Group"] = grant.Groups
		}
	}
	c.transport, c.Issued, c.Impersonates = id.Own, true, c.Impersonates || actsAsUser
	c.verify = func() error {
		_, err := id.Tokens.Verify(bearer, id.Cluster)
		return err
	}
	return nil
}

func takeBearerProtocol(header http.Header) (bearer string) {
	var others []string
	found := false
	for _, line := range header[protocolHeader] {
		for protocol := range strings.SplitSeq(line, ",") {
			protocol = strings.TrimSpace(protocol)
			encoded, isBearer := strings.CutPrefix(protocol, bearerProtocol)
			if !isBearer {
				others = append(others, protocol)
				continue
			}
			found = true
			if decoded, err := base64.RawURLEncoding.DecodeString(encoded); err == nil && !slices.ContainsFunc(decoded, isUnprintable) {
				bearer = string(decoded)
			}
		}
	}
	if found {
		if header.Del(protocolHeader); len(others) > 0 {
			header.Set(protocolHeader, strings.Join(others, ", "))
		}
	}
	return bearer
}

func isUnprintable(b byte) bool { return b < ' ' || b > '~' }

func keyOf(authorization string, impersonation http.Header) string {
	// No header can hold a line break, so different identities never give the same text.
	text := []byte(authorization)
	for _, name := range slices.Sorted(maps.Keys(impersonation)) {
		for _, value := range impersonation[name] {
			text = append(text, "\n"+name+":"+value...)
		}
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// RoundTrip sends a request as the consumer, whatever identity its own headers name.
func (c *Consumer) RoundTrip(r *http.Request) (*http.Response, error) {
	out := *r
	out.Header = make(http.Header, len(r.Header)+len(c.header)+1)
	if c.userAgent != nil {
		out.Header["User-Agent"] = c.userAgent
	}
	for name, values := range r.Header {
		// A cluster believes X-Remote-* from a front proxy's certificate, which the proxy's own might be.
		namesIdentity := name == "Authorization" || strings.HasPrefix(name, impersonatePrefix) || c.Issued && strings.HasPrefix(name, "X-Remote-")
		if !namesIdentity {
			out.Header[name] = values
		}
	}
	maps.Copy(out.Header, c.header)
	return c.transport.RoundTrip(&out)
}

// Revoked returns an error once an issued token has expired or been denied.
func (c *Consumer) Revoked() error {
	if c.verify == nil {
		return nil
	}
	return c.verify()
}

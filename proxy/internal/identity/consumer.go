package identity

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/internal/traffic"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	impersonatePrefix = "Impersonate-"
	impersonateUser   = "Impersonate-User"
)

// Consumer is a credential, and whom it acts as. As a RoundTripper it sends requests as that consumer.
type Consumer struct {
	// Key tells consumers apart. It is a hash, and gives no credential away.
	Key string
	// Issued is set for a token of ours, and for the proxy's own certificate. Their requests go up with the
	// proxy's credential.
	Issued bool
	// IsProxy is set for a consumer whose token is the proxy's own.
	IsProxy      bool
	Anonymous    bool
	Impersonates bool
	// Token is nil unless the credential is a token of ours.
	Token *token.Grant
	// OnSend, if set, is told of each request that is sent as this consumer.
	OnSend func(traffic.Purpose)
	// MaySend, if set, is asked before each such request, and keeps it back by an error.
	MaySend func(context.Context) error

	transport http.RoundTripper
	// authorization and impersonation go upstream as they are. The second is nil if there is none.
	authorization string
	impersonation http.Header
	origin        origin
	verify        func() error
	// tokenID outlasts a token's refusal, after which Token is nil.
	tokenID string
}

func (c *Consumer) impersonate(header string, values []string) {
	if c.impersonation == nil {
		c.impersonation = http.Header{}
	}
	c.impersonation[header], c.Impersonates = values, true
}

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
	ctx := r.Context()
	if traffic.PurposeOf(ctx) == traffic.Own {
		ctx = traffic.For(ctx, traffic.Consumer)
	}
	if c.MaySend != nil {
		if err := c.MaySend(ctx); err != nil {
			if r.Body != nil {
				_ = r.Body.Close()
			}
			return nil, err
		}
	}
	if c.OnSend != nil {
		c.OnSend(traffic.PurposeOf(ctx))
	}
	out := r.WithContext(ctx)
	out.Header = make(http.Header, len(r.Header)+len(c.impersonation)+len(c.origin)+1)
	c.origin.addTo(out.Header)
	for name, values := range r.Header {
		// A cluster believes X-Remote-* from a front proxy's certificate, which the proxy's own might be.
		namesIdentity := name == "Authorization" || strings.HasPrefix(name, impersonatePrefix) ||
			c.Issued && strings.HasPrefix(name, "X-Remote-")
		if !namesIdentity {
			out.Header[name] = values
		}
	}
	maps.Copy(out.Header, c.impersonation)
	if c.authorization != "" {
		out.Header.Set("Authorization", c.authorization)
	}
	return c.transport.RoundTrip(out)
}

// Impersonation returns the Impersonate-* headers of an issued token's requests. The caller must not change them.
func (c *Consumer) Impersonation() http.Header {
	if !c.Issued {
		return nil
	}
	return c.impersonation
}

// HasBearer reports whether the consumer sends a token of its own. The cluster takes any other header for none.
func (c *Consumer) HasBearer() bool {
	scheme, bearer, _ := strings.Cut(c.authorization, " ")
	return strings.EqualFold(scheme, "Bearer") && bearer != "" && !strings.ContainsAny(bearer, " \t")
}

// TokenID is that of an issued token with a valid signature, or "". The consumer may be nil.
func (c *Consumer) TokenID() string {
	if c == nil {
		return ""
	}
	return c.tokenID
}

// Revoked returns an error once an issued token has expired or been denied.
func (c *Consumer) Revoked() error {
	if c.verify == nil {
		return nil
	}
	return c.verify()
}

// maxReviewBytes is far above any user's name and groups.
const maxReviewBytes = 1 << 20

// Whoami asks the cluster whom the credential stands for, by a SelfSubjectReview with no impersonation.
func (c *Consumer) Whoami(ctx context.Context, prefix string) (authenticationv1.UserInfo, error) {
	ctx = traffic.For(ctx, traffic.Review)
	self := *c
	self.impersonation = nil
	return self.ActsAs(ctx, prefix)
}

// ActsAs asks the cluster whom it authorizes the consumer's requests as, after any impersonation.
func (c *Consumer) ActsAs(ctx context.Context, prefix string) (authenticationv1.UserInfo, error) {
	request := kube.NewPost(ctx, prefix+"/apis/authentication.k8s.io/v1/selfsubjectreviews",
		[]byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`))
	client := kube.Client{Transport: c, MaxBytes: maxReviewBytes}
	review, err := kube.JSON[authenticationv1.SelfSubjectReview](client, request)
	if err == nil && review.Status.UserInfo.Username == "" {
		err = fmt.Errorf("%w: a SelfSubjectReview names no user", wire.ErrMalformed)
	}
	return review.Status.UserInfo, err
}

package identity

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
)

const (
	maxNames = 10_000
	// lookupTimeout is short, because a name is only for people to read.
	lookupTimeout  = 2 * time.Second
	maxReviewBytes = 1 << 20
)

// Names finds out what a cluster calls its consumers, for logs and status. Nothing is decided by a name.
type Names struct {
	// known has the credential's name alone: whom it impersonates is the consumer's own text, of any length.
	known   *lru.Cache[string, string]
	lookups singleflight.Group
}

// NewNames returns the names of one cluster.
func NewNames() *Names {
	known, _ := lru.New[string, string](maxNames) // fails only for a size below 1
	return &Names{known: known}
}

// Known returns the best name that takes no request to find.
func (n *Names) Known(c *Consumer) string {
	name, _ := n.withoutAsking(c)
	return name
}

func (n *Names) withoutAsking(c *Consumer) (name string, final bool) {
	if name, ok := n.known.Get(c.Key); ok {
		return c.nameFor(name), true
	}
	user := c.header.Get(impersonateUser)
	switch {
	case c.Issued && user != "":
		return user, true
	case c.Anonymous && user == "":
		return "system:anonymous", true
	default:
		return c.nameFor("token:" + c.Key[:8]), false
	}
}

// nameFor adds whom the consumer acts as to the name of its credential.
func (c *Consumer) nameFor(credential string) string {
	if user := c.header.Get(impersonateUser); user != "" {
		return user + " (impersonated by " + credential + ")"
	}
	return credential
}

// Lookup asks the cluster, once for each consumer. Only a credential that the cluster accepts is remembered.
func (n *Names) Lookup(ctx context.Context, c *Consumer, prefix string) string {
	name, final := n.withoutAsking(c)
	if final {
		return name
	}
	_, _, _ = n.lookups.Do(c.Key, func() (any, error) {
		credential, accepted := c.askName(ctx, prefix)
		if accepted {
			n.known.Add(c.Key, credential)
		}
		return nil, nil
	})
	return n.Known(c)
}

func (c *Consumer) askName(ctx context.Context, prefix string) (name string, accepted bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	self := *c
	self.header = http.Header{"Authorization": c.header["Authorization"]}
	request := kubeclient.NewPost(ctx, prefix+"/apis/authentication.k8s.io/v1/selfsubjectreviews",
		[]byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`))
	client := kubeclient.Client{Transport: &self, MaxBytes: maxReviewBytes}
	review, err := kubeclient.JSON[authenticationv1.SelfSubjectReview](client, request)
	if code := kubeclient.Code(err); code != http.StatusNotFound && code != http.StatusForbidden {
		return review.Status.UserInfo.Username, err == nil && review.Status.UserInfo.Username != ""
	}

	// Servers before 1.28 can't say. They have accepted a bearer token, so what it says of itself will do.
	// Any other Authorization header they ignore.
	var claims jwt.RegisteredClaims
	bearer, isBearer := strings.CutPrefix(c.header.Get("Authorization"), "Bearer ")
	if _, _, err := jwt.NewParser().ParseUnverified(bearer, &claims); err == nil && isBearer && claims.Subject != "" {
		return claims.Subject, true
	}
	return "token:" + c.Key[:8], true
}

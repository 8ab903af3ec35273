package access

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

const (
	// maxUsers bounds the consumers whose user is remembered. Forgetting one costs a request.
	maxUsers = 10_000
	// rbacTimeout is how long a request waits for the roles and bindings to be listed.
	rbacTimeout = 10 * time.Second
)

// Reach is where RoleBindings name a consumer. It allows nothing: it says where a Check is worth making.
type Reach struct {
	*rbac.Reach
	// User is whom the consumer acts as.
	User string
	// HasOwnGroups is set if that user is in a group that Kubernetes doesn't assign, and so may leave it unseen.
	HasOwnGroups bool
}

// Settled is when the cluster's authorizer can be trusted to have seen the same bindings.
func (r Reach) Settled() time.Time { return r.At.Add(authorizerLag) }

// Reach finds the bindings of whom the cluster takes the consumer for. Call it only for a credential that a Check
// has just shown to be valid. The error is rbac.ErrNotFollowed, or that of the question for the user.
func (c *Checker) Reach(ctx context.Context, q Question) (Reach, error) {
	if !c.opts.Rules().HasCredential || q.Prefix != "" { // a kcp workspace has bindings of its own
		return Reach{}, rbac.ErrNotFollowed
	}
	c.follow()
	ctx, cancel := context.WithTimeout(ctx, rbacTimeout)
	defer cancel()
	user, err := c.userOf(ctx, q.Consumer)
	if err != nil {
		return Reach{}, fmt.Errorf("asking by a SelfSubjectReview who the consumer is: %w", err)
	}
	request := rbac.Attributes{Verb: q.Verb, Group: q.Group, Resource: q.Resource, Name: q.scope().name}
	reach, err := c.policy.Reach(ctx, user, request)
	isOwn := func(group string) bool { return !strings.HasPrefix(group, "system:") }
	return Reach{reach, user.Username, slices.ContainsFunc(user.Groups, isOwn)}, err
}

// Knows reports whether a Check is likely to need no request.
func (c *Checker) Knows(q Question) bool {
	entry := c.acquire(q.Consumer)
	defer c.release(entry)
	return entry.knows(q)
}

func (c *Checker) userOf(ctx context.Context, who *identity.Consumer) (authenticationv1.UserInfo, error) {
	if known, ok := c.users.Get(who.Key); ok {
		return known.(authenticationv1.UserInfo), nil
	}
	asked := time.Now()
	user, err := who.ActsAs(ctx, "")
	c.CountNameLookup(err)
	if err == nil {
		c.users.Add(who.Key, user, min(c.settings().AuthorizationTTL, time.Minute)-time.Since(asked))
	}
	if err == nil && !who.Impersonates {
		c.opts.Names.Note(who, identity.Said{UserInfo: user, At: asked})
	}
	return user, err
}

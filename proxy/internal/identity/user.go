package identity

import (
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
)

const impersonateGroup = "Impersonate-Group"

// User is all that is known of a consumer, for logs.
type User struct {
	// Name is that of Names.Known.
	Name string
	// Self is whom the credential stands for. For an issued token that is the user that it names.
	Self authenticationv1.UserInfo
	// ActsAs is whom the request's own headers asked to impersonate, or nil.
	ActsAs *authenticationv1.UserInfo
}

// Groups are those that the request is made with.
func (u User) Groups() []string {
	if u.ActsAs != nil {
		return u.ActsAs.Groups
	}
	return u.Self.Groups
}

// Describe returns what is known of a consumer without a request.
func (n *Names) Describe(c *Consumer) User {
	user := User{Name: n.Known(c)}
	if c.Token != nil && c.Token.User != "" {
		user.Self = authenticationv1.UserInfo{Username: c.Token.User, Groups: impersonatedGroups(c.Token.User, c.Token.Groups)}
		return user
	}
	if known, ok := n.known.Peek(c.Key); ok {
		user.Self = authenticationv1.UserInfo{Username: known.name, Groups: known.groups}
	} else if c.Anonymous {
		user.Self = authenticationv1.UserInfo{Username: "system:anonymous", Groups: []string{"system:unauthenticated"}}
	} else {
		user.Self.Username = c.standIn()
	}
	if name := c.impersonation.Get(impersonateUser); name != "" {
		user.ActsAs = &authenticationv1.UserInfo{
			Username: name, UID: c.impersonation.Get(authenticationv1.ImpersonateUIDHeader),
			Groups: impersonatedGroups(name, c.impersonation[impersonateGroup]),
		}
	}
	return user
}

// impersonatedGroups are those that were asked for, and those that the API server adds.
func impersonatedGroups(user string, asked []string) []string {
	const authenticated, unauthenticated = "system:authenticated", "system:unauthenticated"
	switch {
	case len(asked) == 0 && strings.HasPrefix(user, "system:serviceaccount:") && strings.Count(user, ":") == 3:
		return serviceAccountGroups(user)
	case slices.Contains(asked, unauthenticated):
		return asked
	case user == "system:anonymous":
		return append(slices.Clone(asked), unauthenticated)
	case slices.Contains(asked, authenticated):
		return asked
	default:
		return append(slices.Clone(asked), authenticated)
	}
}

// serviceAccountGroups are those that the API server gives to system:serviceaccount:NAMESPACE:NAME.
func serviceAccountGroups(name string) []string {
	namespace, _, _ := strings.Cut(strings.TrimPrefix(name, "system:serviceaccount:"), ":")
	return []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"}
}

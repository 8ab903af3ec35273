// Package rbac follows a cluster's roles and bindings, to tell which access decisions a change may have overturned,
// and in which namespaces a user is worth asking about.
//
// It never decides that a request is allowed: only the cluster does that. If its copy of the objects is wrong,
// a decision is checked again needlessly, or is kept until its time is up.
package rbac

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// kind is one of RBAC's four kinds of object.
type kind string

const (
	role               kind = "Role"
	clusterRole        kind = "ClusterRole"
	roleBinding        kind = "RoleBinding"
	clusterRoleBinding kind = "ClusterRoleBinding"
)

var kinds = []kind{role, clusterRole, roleBinding, clusterRoleBinding}

// ref names an object.
type ref struct {
	kind            kind
	namespace, name string
}

// newRoleRef names the role of a binding, which is in the binding's namespace unless it is a ClusterRole.
func newRoleRef(k kind, name string, binding ref) ref {
	if k == role {
		return ref{k, binding.namespace, name}
	}
	return ref{kind: k, name: name}
}

// subject is a user or a group, with its kind. A service account is the user that it authenticates as.
type subject string

func newSubject(kind, namespace, name string) subject {
	if kind == rbacv1.ServiceAccountKind {
		kind, name = rbacv1.UserKind, "system:serviceaccount:"+namespace+":"+name
	}
	return subject(kind + " " + name)
}

// Grant is what the RBAC authorizer names when it allows a request: a binding, its role, and one of its subjects.
// The zero Grant stands for any other authorizer, and for a reason that can't be read.
type Grant struct {
	binding, role ref
	subject       subject
}

const quoted = `("(?:[^"\\]|\\.)*")`

var reasonPattern = regexp.MustCompile(`^RBAC: allowed by (RoleBinding|ClusterRoleBinding) ` + quoted +
	` of (Role|ClusterRole) ` + quoted + ` to (User|Group|ServiceAccount) ` + quoted + `$`)

// ParseReason reads the reason of an access review, such as
//
//	RBAC: allowed by RoleBinding "readers/web" of ClusterRole "view" to ServiceAccount "agent/web"
func ParseReason(reason string) Grant {
	match := reasonPattern.FindStringSubmatch(reason)
	if match == nil {
		return Grant{}
	}
	var names [3]string
	for i := range names {
		var err error
		names[i], err = strconv.Unquote(match[2+2*i])
		if err != nil {
			return Grant{}
		}
	}

	// No object's name holds a slash, so the first one sets off the namespace.
	binding := ref{kind: kind(match[1])}
	binding.name, binding.namespace, _ = strings.Cut(names[0], "/")
	if (binding.kind == roleBinding) != (binding.namespace != "") {
		return Grant{}
	}
	subjectKind, name, namespace := match[5], names[2], ""
	if subjectKind == rbacv1.ServiceAccountKind {
		name, namespace, _ = strings.Cut(name, "/")
	}
	return Grant{binding, newRoleRef(kind(match[3]), names[1], binding), newSubject(subjectKind, namespace, name)}
}

// IsZero reports whether the grant names nothing.
func (g Grant) IsZero() bool { return g == Grant{} }

// AppliesTo reports whether the grant's subject is the user, or one of the user's groups.
func (g Grant) AppliesTo(user authenticationv1.UserInfo) bool {
	isSubject := func(group string) bool { return g.subject == newSubject(rbacv1.GroupKind, "", group) }
	return g.subject == newSubject(rbacv1.UserKind, "", user.Username) || slices.ContainsFunc(user.Groups, isSubject)
}

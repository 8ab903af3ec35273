package rbac

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// manifest is an object of any of the four kinds, as the cluster sends it.
type manifest struct {
	Metadata struct{ Namespace, Name, ResourceVersion string }
	Rules    []rbacv1.PolicyRule
	RoleRef  rbacv1.RoleRef
	Subjects []rbacv1.Subject
}

// object is all that the authorizer reads of a role or a binding.
//
// An aggregated ClusterRole needs no special care. The authorizer ignores aggregationRule, and reads only the
// rules that the controller manager has copied into the role, which reach us as an ordinary change to it.
type object struct {
	rules []rbacv1.PolicyRule
	role  ref
	// subjects are sorted.
	subjects []subject
	version  uint64
}

func (m *manifest) parse(k kind) (ref, object) {
	name := ref{k, m.Metadata.Namespace, m.Metadata.Name}
	o := object{rules: m.Rules, role: newRoleRef(kind(m.RoleRef.Kind), m.RoleRef.Name, name)}
	o.version = wire.ParseVersion(m.Metadata.ResourceVersion)
	for _, s := range m.Subjects {
		o.subjects = append(o.subjects, newSubject(s.Kind, cmp.Or(s.Namespace, name.namespace), s.Name))
	}
	slices.Sort(o.subjects)
	return name, o
}

func (o object) binds(s subject) bool {
	_, found := slices.BinarySearch(o.subjects, s)
	return found
}

// lostSubjects reports whether a binding gives somebody less than it did. A deleted one is the zero object.
func (o object) lostSubjects(before object) bool {
	return slices.ContainsFunc(before.subjects, func(s subject) bool { return o.role != before.role || !o.binds(s) })
}

// lostRules returns the rules that a role had, and no longer has in the same words.
func (o object) lostRules(before object) []rbacv1.PolicyRule {
	return slices.DeleteFunc(slices.Clone(before.rules), func(old rbacv1.PolicyRule) bool {
		return slices.ContainsFunc(o.rules, func(rule rbacv1.PolicyRule) bool { return reflect.DeepEqual(rule, old) })
	})
}

// Attributes are what a rule is matched against. Name is "" for a whole collection.
type Attributes struct{ Verb, Group, Resource, Name string }

func (a Attributes) match(rule rbacv1.PolicyRule) bool {
	has := func(values []string, value string) bool {
		return slices.Contains(values, value) || slices.Contains(values, "*")
	}
	return has(rule.Verbs, a.Verb) && has(rule.APIGroups, a.Group) && has(rule.Resources, a.Resource) &&
		(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, a.Name))
}

// allowsImpersonation also knows the verbs of constrained impersonation, such as impersonate-on:user-info:list.
func allowsImpersonation(rule rbacv1.PolicyRule) bool {
	return slices.ContainsFunc(rule.Verbs, func(verb string) bool {
		return verb == rbacv1.VerbAll || strings.HasPrefix(verb, "impersonate")
	})
}

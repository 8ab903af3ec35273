package bed

import (
	"strings"
)

const rbacVersion = "rbac.authorization.k8s.io/v1"

// Rule is an RBAC policy rule.
type Rule struct {
	Verbs           []string `json:"verbs"`
	APIGroups       []string `json:"apiGroups,omitempty"`
	Resources       []string `json:"resources,omitempty"`
	ResourceNames   []string `json:"resourceNames,omitempty"`
	NonResourceURLs []string `json:"nonResourceURLs,omitempty"`
}

// Allow returns a rule for one RESOURCE[.GROUP], such as "configmaps" or "deployments.apps".
func Allow(resource string, verbs ...string) Rule {
	resource, group, _ := strings.Cut(resource, ".")
	return Rule{Verbs: verbs, APIGroups: []string{group}, Resources: []string{resource}}
}

// Read returns a rule to get, list and watch one RESOURCE[.GROUP].
func Read(resource string) Rule { return Allow(resource, "get", "list", "watch") }

// Binding is a role and its binding, by their paths.
type Binding struct {
	RolePath, Path string

	review Map
}

// Grant gives a user rights in one namespace or, given "", in all. It waits until they are in force.
func (c *Client) Grant(user User, namespace string, rule Rule, more ...Rule) Binding {
	c.t.Helper()
	return c.GrantAll([]User{user}, namespace, rule, more...)
}

// GrantAll is Grant for several users, in one binding.
func (c *Client) GrantAll(users []User, namespace string, rule Rule, more ...Rule) Binding {
	c.t.Helper()
	var subjects []Map
	for _, user := range users {
		subjects = append(subjects, Map{"kind": "User", "name": user.Name})
	}
	return c.grant(subjects, Map{"user": users[0].Name}, namespace, append(more, rule))
}

// GrantGroup is Grant for a group.
func (c *Client) GrantGroup(group, namespace string, rule Rule, more ...Rule) Binding {
	c.t.Helper()
	return c.grant([]Map{{"kind": "Group", "name": group}}, Map{"groups": []string{group}}, namespace, append(more, rule))
}

func (c *Client) grant(subjects []Map, reviewed Map, namespace string, rules []Rule) Binding {
	c.t.Helper()
	kind := "Role"
	if namespace == "" {
		kind = "ClusterRole"
	}
	name := UniqueName("grant")
	roles := Collection(rbacVersion, strings.ToLower(kind)+"s", namespace)
	bindings := Collection(rbacVersion, strings.ToLower(kind)+"bindings", namespace)

	// A right that only this role gives shows when this binding is in force, whatever else the subject may do.
	marker := Rule{Verbs: []string{name}, APIGroups: []string{"bed.example.com"}, Resources: []string{"markers"}}
	c.Create(roles, Map{"metadata": Map{"name": name}, "rules": append(rules, marker)})
	c.Create(bindings, Map{
		"metadata": Map{"name": name},
		"roleRef":  Map{"kind": kind, "name": name},
		"subjects": subjects,
	})
	binding := Binding{RolePath: roles + "/" + name, Path: bindings + "/" + name, review: reviewed.With(Map{
		"resourceAttributes": Map{"namespace": namespace, "verb": name, "group": marker.APIGroups[0], "resource": marker.Resources[0]},
	})}
	c.waitInForce(binding, true)
	return binding
}

// Revoke deletes a binding and waits until the server no longer honours it.
func (c *Client) Revoke(binding Binding) {
	c.t.Helper()
	c.Delete(binding.Path)
	c.waitInForce(binding, false)
}

func (c *Client) waitInForce(binding Binding, want bool) {
	c.t.Helper()
	WaitFor(c.t, binding.Path+" is in force", want, func() bool {
		var review struct{ Status struct{ Allowed bool } }
		c.Create("/apis/authorization.k8s.io/v1/subjectaccessreviews", Map{"spec": binding.review}).Decode(c.t, &review)
		return review.Status.Allowed
	})
}

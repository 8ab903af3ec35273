package diagnosis

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Right is one thing that RBAC can allow: a verb on a resource or, with Path, on a non-resource URL.
type Right struct {
	Verb string
	// Resource may name a subresource, as in pods/log.
	Resource        schema.GroupResource
	Namespace, Name string
	Path            string
}

func (r Right) String() string {
	if r.Path != "" {
		return fmt.Sprintf("%s the path %q", r.Verb, r.Path)
	}
	words := r.Verb + " " + r.Resource.String()
	if r.Name != "" {
		words += " " + strconv.Quote(r.Name)
	}
	if r.Namespace != "" {
		return words + fmt.Sprintf(" in namespace %q", r.Namespace)
	}
	return words + " cluster-wide"
}

// refusal is an authorizer's "no", as the API server words it.
type refusal struct {
	user  string
	right Right
}

const quoted = `("(?:[^"\\]|\\.)*")`

var (
	// Both are anchored, so that a refusal which is merely quoted in another message is not taken for one.
	resourceRefusal = regexp.MustCompile(`^\S+(?: ` + quoted + `)? is forbidden: User ` + quoted +
		` cannot (\S+) resource ` + quoted + ` in API group ` + quoted +
		` (?:in the namespace ` + quoted + `|at the cluster scope)`)
	pathRefusal = regexp.MustCompile(`^forbidden: User ` + quoted + ` cannot (\S+) path ` + quoted)
	// The API server escapes these three in all of a refusal but the object's name.
	htmlUnescaper = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">")
)

func parseRefusal(message string) (refusal, bool) {
	text := func(field string) string { return htmlUnescaper.Replace(unquote(field)) }
	if m := resourceRefusal.FindStringSubmatch(message); m != nil {
		resource := schema.GroupResource{Group: text(m[5]), Resource: text(m[4])}
		right := Right{Verb: m[3], Resource: resource, Namespace: text(m[6]), Name: unquote(m[1])}
		return refusal{user: text(m[2]), right: right}, true
	}
	if m := pathRefusal.FindStringSubmatch(message); m != nil {
		return refusal{user: text(m[1]), right: Right{Verb: m[2], Path: text(m[3])}}, true
	}
	return refusal{}, false
}

func unquote(field string) string {
	text, _ := strconv.Unquote(field) // a group that did not match gives ""
	return text
}

// Refusal returns the user and the right that a 403's message names, if an authorizer wrote it.
func Refusal(message string) (user string, right Right, ok bool) {
	r, ok := parseRefusal(message)
	return r.user, r.right, ok
}

func (r refusal) problem() Problem {
	if r.user == "system:anonymous" {
		return problem(Credential, "the cluster saw no credential, and anonymous users may not "+r.right.String(),
			"Give the kubeconfig's user a token or a client certificate that this cluster accepts.")
	}
	// From 1.36 the server names the first of several rights that a constrained impersonation needs, which alone
	// would mend nothing.
	if strings.HasPrefix(r.right.Verb, "impersonate-on:") || strings.HasPrefix(r.right.Verb, "impersonate:") {
		return problem(Impersonation,
			fmt.Sprintf("RBAC does not let user %q impersonate for this (it may not %s)", r.user, r.right),
			"Bind the user to a ClusterRole that allows impersonate. `watchproxy doctor --as USER` has the manifest.")
	}
	p := Problem{Kind: RBAC, Cause: fmt.Sprintf("RBAC does not let user %q %s", r.user, r.right)}
	p.manifest = Manifest(r.user, r.right)
	if r.right.Verb == "impersonate" {
		p.Kind = Impersonation
	}
	role := "a ClusterRole"
	if r.right.Namespace != "" {
		role = fmt.Sprintf("a Role in namespace %q", r.right.Namespace)
	}
	p.Cure = fmt.Sprintf("Bind the user to %s that allows %s.", role, strings.Join(r.right.verbs(), " and "))
	if p.manifest != "" {
		p.Cure += " The manifest is in `watchproxy status -o json`, " +
			"or from `watchproxy doctor` with --resource or --as."
	}
	return p
}

// verbs pairs list with watch: each shows what the other does, and a cache needs both.
func (r Right) verbs() []string {
	if r.Path == "" && (r.Verb == "list" || r.Verb == "watch") {
		return []string{"list", "watch"}
	}
	return []string{r.Verb}
}

// isWildcard reports a request that RBAC would read as a pattern, and so grant too much for.
func (r Right) isWildcard() bool {
	return strings.Contains(r.Verb+r.Resource.Group+r.Resource.Resource, "*") || strings.HasSuffix(r.Path, "*")
}

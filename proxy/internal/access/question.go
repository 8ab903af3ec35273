package access

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	Allowed         Verdict = "allowed"
	Denied          Verdict = "denied"
	Unauthenticated Verdict = "unauthenticated"
	// Unknown is a check that failed.
	Unknown Verdict = "unknown"
)

// Question is whether a consumer may list or watch a collection, or get one object of it.
type Question struct {
	Consumer *identity.Consumer
	Verb     string
	apipath.Collection
	// Name is the object of a get. A list or a watch names an object, if at all, in its Selector.
	Name     string
	Selector query.Selector
	// Resumes is set for a watch that begins with no state.
	Resumes bool
	// arrived, unless it is zero, is when the read did. An answer from since then is recent enough, however old.
	arrived time.Time
}

// scope is a question without its consumer, in a form that is small and can be compared.
type scope struct {
	verb string
	apipath.Collection
	name string
	// selectors is a hash, so that a long selector costs no more to remember than a short one. It is zero for none.
	selectors [sha256.Size]byte
}

func (q *Question) scope() scope {
	s := scope{verb: q.Verb, Collection: q.Collection, name: q.Name}
	if q.Selector.Labels == "" && q.Selector.Fields == "" {
		return s
	}
	s.selectors = sha256.Sum256(fmt.Appendf(nil, "%q %q", q.Selector.Labels, q.Selector.Fields))
	// The API server authorizes a list or a watch of one name as a request for that object.
	pinned := q.Selector.Pinned(query.NameField)
	if s.name == "" && len(content.IsPathSegmentName(pinned)) == 0 {
		s.name = pinned
	}
	return s
}

// at returns the consumer's question about a scope that covers this one.
func (q *Question) at(s scope) Question {
	if !s.isWhole() {
		return *q
	}
	return Question{Consumer: q.Consumer, Verb: s.verb, Collection: s.Collection}
}

// isWhole reports whether the scope is all of a namespace, or all of the cluster.
func (s scope) isWhole() bool { return s.name == "" && s.selectors == [sha256.Size]byte{} }

// covering returns the scopes in which an "allowed" answers this one too, from the widest to the scope itself.
// They all have its verb: the right to list is not the right to watch.
func (s scope) covering() []scope {
	whole := scope{verb: s.verb, Collection: s.Collection}
	scopes := make([]scope, 0, 3)
	if s.Namespace != "" {
		everywhere := whole
		everywhere.Namespace = ""
		scopes = append(scopes, everywhere)
	}
	if s != whole {
		scopes = append(scopes, whole)
	}
	return append(scopes, s)
}

// coveringIf is covering where only RBAC decides, and else the scope alone. A kcp workspace has authorizers of its own.
func (s scope) coveringIf(isRBACOnly bool) []scope {
	if !isRBACOnly || s.Prefix != "" {
		return []scope{s}
	}
	return s.covering()
}

// authorizedIn is the namespace that the API server authorizes in. For a get of a Namespace it is that object.
func (s scope) authorizedIn() string {
	if s.verb == "get" && s.Group == "" && s.Resource == "namespaces" && s.Namespace == "" {
		return s.name
	}
	return s.Namespace
}

// anyName stands for every name in a get. RBAC allows it only by a rule that names no object, whereas it would
// allow the empty name by `resourceNames: [""]`, which gives no real get. No object can have it.
const anyName = "watchproxy/any-name"

// authorizedName is the name that the cluster is asked about.
func (s scope) authorizedName() string {
	if s.verb == "get" && s.name == "" {
		return anyName
	}
	return s.name
}

// size is the length of the parts that a consumer can make up.
func (s scope) size() int {
	return len(s.Prefix) + len(s.Group) + len(s.Version) + len(s.Resource) + len(s.Namespace) + len(s.name)
}

// clone is for a scope that is kept. Its strings are parts of a request's line, which they would keep in memory.
func (s scope) clone() scope {
	for _, part := range []*string{&s.Prefix, &s.Group, &s.Version, &s.Resource, &s.Namespace, &s.name} {
		*part = strings.Clone(*part)
	}
	return s
}

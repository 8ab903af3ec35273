// Package view works out what a consumer sees under /views/NAME.
//
// A view is a read.Reader that narrows the cache. A Resolver finds each read's Scope, which is a value: the namespaces
// that it covers. A scope is whole or it is an error; no failure makes it smaller. Versions stay the cluster's own, so
// a version does not say under which scope it was given. The ledger knows from which version on it can only have been
// the present one. A monitor follows one scope for all of a consumer's watches, and ends them when it is another.
package view

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
)

var namespacesResource = schema.GroupResource{Resource: "namespaces"}

// Scope is what one list or watch covers, at one moment. It never changes.
type Scope struct {
	// Namespaces is nil if the view leaves out none.
	Namespaces *query.Namespaces
	// OfNamespaces is set if the objects are the Namespaces themselves.
	OfNamespaces bool

	// isWhole is set if the consumer may read all that the request's path covers.
	isWhole bool
	// allowed are otherwise the namespaces that it may read, each by a permit of its own. Of another Namespace it sees only the name.
	allowed *query.Namespaces
	origin
}

// origin is what a scope was made from.
type origin struct {
	// reader is the same for the reads that must agree on their scope. A reader whose token has been renewed
	// is known again by its alias.
	reader, alias digest
	// verb is "" if the scope is the same for a list and a watch.
	verb string
	// content differs if the scopes do.
	content digest
	// found is when the search for it began.
	found time.Time
	// changed is the cluster's version at the last change to it that the proxy has seen, or zero.
	changed uint64
	// since is the version from which on it is known to have been the same, even to other replicas, or zero.
	since uint64
	// refresh is how often an open watch looks for a change that no object would show, or zero.
	refresh time.Duration
	// state, which may be nil, says how the objects stand that it was made from.
	state func() (state rbac.State, next <-chan struct{})
	// bindings is nil unless they are those objects.
	bindings *rbac.Reach
}

// permits are the cluster's word for a scope: one for the whole, or one for each part. They hold a credential.
type permits []*access.Permit

// covers reports whether they cover data that reached the proxy at that time.
func (ps permits) covers(arrived time.Time) bool {
	return !slices.ContainsFunc(ps, func(p *access.Permit) bool { return !p.Covers(arrived) })
}

// size is about what a scope takes in memory, with the Reach that it came from.
func (s *Scope) size() int64 {
	const fixed, perNamespace = 1024, 192
	if s == nil {
		return 0
	}
	if s.Namespaces == nil {
		return fixed
	}
	return fixed + perNamespace*int64(len(s.Namespaces.Sorted()))
}

type digest [sha256.Size]byte

func digestOf(parts ...string) digest { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

// describe is text that differs for different sets.
func describe(set *query.Namespaces) string {
	if set == nil {
		return "*"
	}
	return fmt.Sprint(set.Sorted())
}

// Show returns as much of an object as the consumer is to see, or nil.
func (s *Scope) Show(o *wire.Object) *wire.Object {
	switch {
	case !s.OfNamespaces && s.Namespaces.Has(o.Namespace):
		return o
	case !s.OfNamespaces || !s.Namespaces.Has(o.Name):
		return nil
	case s.allowed.Has(o.Name):
		return o
	default:
		return o.NameOnly()
	}
}

// ShowAll is Show for the items of a list. It leaves the original as it is.
func (s *Scope) ShowAll(items []*wire.Object) []*wire.Object {
	shown := make([]*wire.Object, 0, len(items))
	for _, item := range items {
		if o := s.Show(item); o != nil {
			shown = append(shown, o)
		}
	}
	return shown
}

// Part is the namespaces to ask a stream or the cluster for. It is nil if they can only be picked from the answer.
func (s *Scope) Part() *query.Namespaces {
	if s.OfNamespaces {
		return nil
	}
	return s.Namespaces
}

// inDoubt reports whether there has been a change since the scope was found, which may have made it another.
func (s *Scope) inDoubt() bool {
	state, _ := s.stands()
	return state == rbac.Changed
}

func (s *Scope) stands() (rbac.State, <-chan struct{}) {
	if s.state == nil {
		return rbac.Current, nil
	}
	return s.state()
}

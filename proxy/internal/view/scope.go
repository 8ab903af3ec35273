// Package view works out what a consumer sees under /views/NAME.
//
// A view is a read.Reader that narrows the cache. A Resolver turns each list or watch into a Scope: the namespaces that it covers, and the permits for them. A scope is
// whole or it is an error; no failure makes it smaller. Versions stay the cluster's own, so a version does not say
// under which scope it was given. The Ledger knows from which version on it can only have been the present one, and a
// monitor tells an open watch when its scope has changed.
package view

import (
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

var namespacesResource = schema.GroupResource{Resource: "namespaces"}

// Scope is what one list or watch covers, at one moment. It never changes.
type Scope struct {
	// Namespaces is nil if the view leaves out none.
	Namespaces *query.Namespaces
	// OfNamespaces is set if the objects are the Namespaces themselves.
	OfNamespaces bool
	// IsBeyondRBAC is set if another authorizer may change the scope, which no object would show.
	IsBeyondRBAC bool
	// Whole is the consumer's permit for all that the request's path covers. Without one, it has only Parts.
	Whole *access.Permit
	Parts []*access.Permit

	// readable are the Namespace objects of which more than the name is shown.
	readable *query.Namespaces
	origin   origin
}

// origin is what a scope was made from.
type origin struct {
	// reader is the same for the reads that must agree on their scope. user is wider, and the same for a reader
	// whose token has been renewed.
	reader, user digest
	// verb is "" if the scope is the same for a list and a watch.
	verb string
	// content differs if the scopes do.
	content digest
	// serial differs if they may.
	serial uint64
	// since is the cluster's version at the last change that can have concerned the scope.
	since uint64
	// isDated is set if no change can have come later than since, even before this replica started.
	isDated bool
	// outdated, which may be nil, reports whether there has been a change. If not, it may do so once next is closed.
	outdated func() (outdated bool, next <-chan struct{})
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
	case s.readable.Has(o.Name):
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

// Covers reports whether the permits cover data that reached the proxy at that time.
func (s *Scope) Covers(arrived time.Time) bool {
	for _, permit := range s.Parts {
		if !permit.Covers(arrived) {
			return false
		}
	}
	return s.Whole == nil || s.Whole.Covers(arrived)
}

// Part is the namespaces to ask a stream or the cluster for. It is nil if they can only be picked from the answer.
func (s *Scope) Part() *query.Namespaces {
	if s.OfNamespaces {
		return nil
	}
	return s.Namespaces
}

// InDoubt reports whether there has been a change since the scope was found, which may concern it.
func (s *Scope) InDoubt() bool {
	outdated, _ := s.outdated()
	return outdated
}

func (s *Scope) outdated() (bool, <-chan struct{}) {
	if s.origin.outdated == nil {
		return false, nil
	}
	return s.origin.outdated()
}

package view

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// errRefused is a read that the cluster refuses the consumer. A named view grants nothing, so that refusal stands.
var errRefused = errors.New("the cluster refuses the consumer this read")

var errWorkspace = apierrors.NewBadRequest("a view that picks namespaces can't be used under a kcp workspace's prefix")

// named returns what a named view leaves of a read, whose resource may be one that has no namespaces.
func (r *Resolver) named(ctx context.Context, d *Definition, q access.Question, hasNamespaces bool) (*Scope, error) {
	whole, err := r.check(ctx, q)
	switch {
	case err != nil:
		return nil, err
	case whole == nil:
		return nil, errRefused
	}
	s := &Scope{Whole: whole, OfNamespaces: q.GroupResource() == namespacesResource}
	if hasNamespaces && d.PicksNamespaces() {
		if err := r.pickNamespaces(ctx, d, q, s); err != nil {
			return nil, err
		}
	}
	// The scope is the same for every consumer, verb and selector. No version says when the view was edited.
	s.origin.user = digestOf(d.Name, q.Prefix, q.GroupResource().String(), q.Namespace)
	s.origin.reader = digestOf(string(s.origin.user[:]), q.Consumer.Key)
	s.origin.content = digestOf(fmt.Sprint(d.generation), describe(s.Namespaces))
	return s, nil
}

func (r *Resolver) pickNamespaces(ctx context.Context, d *Definition, q access.Question, s *Scope) error {
	if q.Prefix != "" {
		return errWorkspace
	}
	s.Namespaces = d.listed
	if d.listed == nil {
		picked, err := r.selections.await(ctx, d)
		if err != nil {
			return err
		}
		s.Namespaces = picked.namespaces
		s.origin.serial, s.origin.since, s.origin.outdated = picked.serial, picked.since, picked.outdated
	}
	switch {
	case q.Namespace == "":
	case s.Namespaces.Has(q.Namespace):
		s.Namespaces = nil
	default:
		s.Namespaces = query.NewNamespaces()
	}
	return nil
}

// ShowsAll reports whether a view that picks namespaces leaves none out of a collection whose objects have one.
func (r *Resolver) ShowsAll(ctx context.Context, d *Definition, c apipath.Collection) (bool, error) {
	var s Scope
	err := r.pickNamespaces(ctx, d, access.Question{Collection: c}, &s)
	return err == nil && s.Namespaces == nil, err
}

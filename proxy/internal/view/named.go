package view

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// errRefused is a read that the cluster refuses the consumer. A named view grants nothing, so that refusal stands.
var errRefused = errors.New("the cluster refuses the consumer this read")

var errWorkspace = apierrors.NewBadRequest("a view that picks namespaces can't be used under a kcp workspace's prefix")

// named returns what a named view leaves of a read, whose resource may be one that has no namespaces.
func (r *Resolver) named(
	ctx context.Context, d *Definition, q access.Question, held *Scope, connection string, hasNamespaces bool,
) (s *Scope, whole permits, err error) {
	if held == nil {
		if whole, err = r.checkEach(ctx, q); err != nil {
			return nil, nil, err
		}
		if whole[0] == nil {
			return nil, nil, errRefused
		}
	}
	s = &Scope{isWhole: true, OfNamespaces: q.GroupResource() == namespacesResource}
	s.found = time.Now()
	if hasNamespaces && d.PicksNamespaces() {
		if err := r.pickNamespaces(ctx, d, q, s); err != nil {
			return nil, nil, err
		}
	}
	// The scope is the same for every verb and selector. But no version says when the view was edited, and each
	// consumer may have had its objects from a replica with another file.
	s.reader = digestOf(d.Name, q.Prefix, q.GroupResource().String(), q.Namespace, q.Consumer.Key)
	// One who has moved here from there is on a new connection, and one who has only renewed its token is not.
	s.alias = digestOf(d.Name, q.Prefix, q.GroupResource().String(), q.Namespace, "connection", connection)
	s.content = digestOf(fmt.Sprint(d.generation), describe(s.Namespaces))
	return s, whole, nil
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
		s.Namespaces, s.state, s.changed = picked.namespaces, picked.state, picked.changed
		if joined, isPicked := picked.joined[q.Namespace]; isPicked {
			s.changed = joined
		}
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

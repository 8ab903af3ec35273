package view

import (
	"context"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// ShowsAll reports whether a view that picks namespaces leaves none out of a collection whose objects have one.
func (r *Resolver) ShowsAll(ctx context.Context, d *Definition, c apipath.Collection) (bool, error) {
	var s Scope
	err := r.pickNamespaces(ctx, d, access.Question{Collection: c}, &s)
	return err == nil && s.Namespaces == nil, err
}

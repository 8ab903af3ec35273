package proxy

import (
	"context"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
)

// serveList is the way of every list, and of a GET that the cache may have: of one cluster, a view or the fleet.
func (r *request) serveList() {
	switch page := r.list(); {
	case page == nil, !r.holdForPage(page):
	case r.read.Name == "":
		deliver.MustBeWhole(deliver.List(r.w, r.Request, &page.List, page.Warnings))
	case page.DropsManagedFields:
		deliver.MustBeWhole(deliver.Object(r.w, r.Request, page.Items[0].WithoutManagedFields(), page.Warnings))
	default:
		deliver.MustBeWhole(deliver.Object(r.w, r.Request, page.Items[0], page.Warnings))
	}
}

// list returns the Reader's page, which is held until the request ends, or nil once the request is answered.
func (r *request) list() *read.Page {
	// With no stream to ask, a review would only add to the cost of forwarding.
	if r.read.Name != "" && !r.backend.setup.Load().cache.MayGet(r.read) {
		r.fail(source.Miss(source.SingleObject))
		return nil
	}
	ctx, letGo := context.WithCancel(r.Context())
	r.atClose(letGo)
	page, err := r.reader.List(ctx, r.read)
	if err != nil {
		letGo()
		r.fail(err)
		return nil
	}
	r.w.Label(page.Source, page.Reason)
	page.DropsManagedFields = r.plan.Drop.In(page.Type.Encoding)
	return page
}

package cache

import (
	"context"
	"sort"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// notOlderThanWait is how long a list waits for the stream to reach the version that it names.
const notOlderThanWait = 200 * time.Millisecond

// Page is a list from the cache, or one page of it.
type Page struct {
	wire.List
	Reason   source.Reason
	Warnings []string
	// Arrived is when the newest of its facts reached the proxy.
	Arrived time.Time
}

// pageKey names the snapshot that a list's later pages come from. Lists with other selectors share it.
type pageKey struct {
	store     uint64
	version   uint64
	namespace string
}

// List answers a list. Every error is a Miss.
func (c *Cache) List(ctx context.Context, r *Request) (*Page, error) {
	if r.Continue != "" {
		return c.nextPage(r)
	}
	arrived := time.Now()
	s, err := c.holdAnswered(ctx, r)
	if err != nil {
		return nil, err
	}
	defer s.release()
	v, err := s.view()
	if err != nil {
		return nil, err
	}

	filter := c.filter(r)
	switch {
	case r.ResourceVersion == "":
		err = s.makeCurrent(ctx, v, r, filter, arrived)
		v.outOfContact = false
	case r.HasVersion() && (v.outOfContact || !awaitFor(ctx, v.store, wire.ParseVersion(r.ResourceVersion), notOlderThanWait)):
		err = Miss(source.NotCurrent)
	}
	if err != nil {
		return nil, err
	}
	return c.firstPage(r, v, filter)
}

func (c *Cache) firstPage(r *Request, v view, filter *store.Filter) (*Page, error) {
	// The server's watch cache ignores the limit of a list at version 0. Events have no watch cache.
	paged := r.Limit > 0 && (r.ResourceVersion != "0" || r.Resource == "events")
	// Our tokens are the server's, and we know how it writes keys only for a plain path.
	pageable := !c.isWildcard(r.Collection) && !r.Selector.Uses(query.NamespaceField) && filter.Name == ""
	scope := filter
	if paged && pageable {
		scope = &store.Filter{Namespace: r.Namespace}
	}
	snapshot := v.store.Snapshot(scope)
	switch {
	case snapshot == nil:
		return nil, Miss(source.StreamDown)
	case snapshot.Midway:
		return nil, Miss(source.NotCurrent)
	case paged && pageable:
		return c.cutPage(r, v, snapshot, snapshot.Objects), nil
	case paged && int64(len(snapshot.Objects)) > r.Limit:
		return nil, Miss(source.ForeignPage)
	default:
		return newPage(v, snapshot), nil
	}
}

func newPage(v view, snapshot *store.Snapshot) *Page {
	page := &Page{Reason: source.Shared, Warnings: v.warnings(), Arrived: snapshot.Arrived}
	page.List = wire.List{Type: snapshot.Type, ResourceVersion: wire.FormatVersion(snapshot.Version), Items: snapshot.Objects}
	if v.outOfContact {
		page.Reason = source.OldData
	}
	return page
}

// cutPage takes a page off the front of the rest of a snapshot.
func (c *Cache) cutPage(r *Request, v view, snapshot *store.Snapshot, rest []*wire.Object) *Page {
	page := newPage(v, snapshot)
	page.Items = nil
	for len(rest) > 0 && (r.Limit == 0 || int64(len(page.Items)) < r.Limit) {
		if r.Selector.Matches(rest[0]) {
			page.Items = append(page.Items, rest[0])
		}
		rest = rest[1:]
	}
	if len(rest) == 0 {
		return page
	}
	c.pages.put(pageKey{v.store.ID, snapshot.Version, r.Namespace}, snapshot)
	page.Continue = encodeToken(snapshot.Version, strings.TrimPrefix(page.Items[len(page.Items)-1].Key, keyPrefix(r)))
	if r.Selector.Empty() {
		page.Remaining = int64(len(rest))
	}
	return page
}

// keyPrefix is the part of a storage key that the request's path fixes.
func keyPrefix(r *Request) string {
	if r.Namespace == "" {
		return ""
	}
	return r.Namespace + "/"
}

// nextPage starts no stream: a page that isn't in a snapshot of ours is the cluster's to give.
func (c *Cache) nextPage(r *Request) (*Page, error) {
	version, lastKey, ours := decodeToken(r.Continue)
	if !ours || r.Selector.Uses(query.NamespaceField) || r.Selector.Pinned(query.NameField) != "" {
		return nil, Miss(source.ForeignPage)
	}
	for _, s := range c.streamsFor(r) {
		v, err := s.view()
		if err != nil {
			continue
		}
		if snapshot, ok := c.pages.get(pageKey{v.store.ID, version, r.Namespace}); ok {
			lastKey = keyPrefix(r) + lastKey
			next := sort.Search(len(snapshot.Objects), func(i int) bool { return snapshot.Objects[i].Key > lastKey })
			v.outOfContact = false // a page is as old as its list, whatever has happened since
			return c.cutPage(r, v, snapshot, snapshot.Objects[next:]), nil
		}
	}
	return nil, Miss(source.ForeignPage)
}

package lister

import (
	"sort"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/recent"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Page is a list from the cache, or one page of it.
type Page struct {
	wire.List
	Reason   source.Reason
	Warnings []string
	// Arrived is when the newest of its facts reached the proxy.
	Arrived time.Time
}

func newPage(v stream.View, snapshot *store.Snapshot, items []*wire.Object) *Page {
	page := &Page{Reason: source.Shared, Warnings: v.Warnings(), Arrived: snapshot.Arrived}
	page.List = wire.List{Type: snapshot.Type, ResourceVersion: wire.FormatVersion(snapshot.Version), Items: items}
	if !v.Live() {
		page.Reason = source.OldData
	}
	return page
}

// snapshotKey names the snapshot that a list's later pages come from. Lists with other selectors share it.
type snapshotKey struct {
	store     uint64
	version   uint64
	namespace string
}

// pager cuts snapshots into pages, and keeps those that have more.
type pager struct {
	isWildcard func(apipath.Collection) bool
	snapshots  *recent.Map[snapshotKey, *store.Snapshot]
}

func newPager(isWildcard func(apipath.Collection) bool) *pager {
	return &pager{isWildcard, recent.NewMap[snapshotKey, *store.Snapshot]()}
}

// canPage reports whether we know how the server writes this request's keys, since our tokens are the server's.
func (p *pager) canPage(r *registry.Request) bool {
	narrowsKeys := r.Selector.Uses(query.NamespaceField) || r.Selector.Pinned(query.NameField) != ""
	return !narrowsKeys && !p.isWildcard(r.Collection)
}

func (p *pager) first(r *registry.Request, v stream.View, filter *store.Filter) (*Page, error) {
	// The server's watch cache ignores the limit of a list at version 0. Events have no watch cache.
	limited := r.Limit > 0 && (r.ResourceVersion != "0" || r.Resource == "events")
	paged := limited && p.canPage(r)
	if paged {
		filter = &store.Filter{Namespace: r.Namespace}
	}
	snapshot := v.Store.Snapshot(filter)
	switch {
	case snapshot == nil:
		return nil, source.Miss(source.StreamDown)
	case snapshot.Midway:
		return nil, source.Miss(source.NotCurrent)
	case paged:
		return p.cut(r, v, snapshot, snapshot.Objects), nil
	case limited && int64(len(snapshot.Objects)) > r.Limit:
		return nil, source.Miss(source.ForeignPage)
	default:
		return newPage(v, snapshot, snapshot.Objects), nil
	}
}

func (p *pager) next(r *registry.Request, streams []*stream.Stream) (*Page, error) {
	version, lastKey, ours := decodeToken(r.Continue)
	if !ours || !p.canPage(r) {
		return nil, source.Miss(source.ForeignPage)
	}
	lastKey = keyPrefix(r) + lastKey
	for _, s := range streams {
		v := s.View()
		if v.Err() != nil {
			continue
		}
		if snapshot, ok := p.snapshots.Get(snapshotKey{v.Store.ID, version, r.Namespace}); ok {
			next := sort.Search(len(snapshot.Objects), func(i int) bool { return snapshot.Objects[i].Key > lastKey })
			// A page is as old as its list, whatever has happened since.
			return p.cut(r, v.Confirmed(), snapshot, snapshot.Objects[next:]), nil
		}
	}
	return nil, source.Miss(source.ForeignPage)
}

// cut takes a page off the front of the rest of a snapshot.
func (p *pager) cut(r *registry.Request, v stream.View, snapshot *store.Snapshot, rest []*wire.Object) *Page {
	var items []*wire.Object
	for len(rest) > 0 && (r.Limit == 0 || int64(len(items)) < r.Limit) {
		if r.Selector.Matches(rest[0]) {
			items = append(items, rest[0])
		}
		rest = rest[1:]
	}
	page := newPage(v, snapshot, items)
	if len(rest) == 0 {
		return page
	}
	p.snapshots.Put(snapshotKey{v.Store.ID, snapshot.Version, r.Namespace}, snapshot)
	page.Continue = encodeToken(snapshot.Version, strings.TrimPrefix(items[len(items)-1].Key, keyPrefix(r)))
	if r.Selector.Empty() {
		page.Remaining = int64(len(rest))
	}
	return page
}

// keyPrefix is the part of a storage key that the request's path fixes.
func keyPrefix(r *registry.Request) string {
	if r.Namespace == "" {
		return ""
	}
	return r.Namespace + "/"
}

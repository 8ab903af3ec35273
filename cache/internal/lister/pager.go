package lister

import (
	"sort"
	"strings"
	"unsafe"

	"github.com/watchproxy/watchproxy/cache/internal/recent"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Page is a list from the cache, or one page of it.
type Page struct {
	read.Page
	snapshot *store.Snapshot
}

// listing is a request, and how it is answered from one stream.
type listing struct {
	*registry.Request
	view   stream.View
	filter *store.Filter
	// metadataOnly is set if the stream's objects must be reduced to that.
	metadataOnly bool
}

func (l listing) page(snapshot *store.Snapshot, items []*wire.Object) *Page {
	page := &Page{snapshot: snapshot}
	page.Source, page.Reason, page.Warnings, page.Arrived = source.Cache, source.Shared, l.view.Warnings(), snapshot.Arrived
	page.List = wire.List{Type: snapshot.Type, ResourceVersion: wire.FormatVersion(snapshot.Version), Items: items}
	if !l.view.Live() {
		page.Reason = source.OldData
	}
	if l.metadataOnly {
		page.Type = page.Type.MetadataOnly()
		for i, o := range items {
			items[i] = o.MetadataOnly()
		}
	}
	return page
}

func (l listing) snapshot(f *store.Filter) (*store.Snapshot, error) {
	switch snapshot := l.view.Store.Snapshot(f); {
	case snapshot == nil:
		return nil, source.Miss(source.StreamDown)
	case snapshot.Midway:
		return nil, source.Miss(source.NotCurrent)
	default:
		return snapshot, nil
	}
}

// snapshotKey names the snapshot that a list's later pages come from. Lists with other selectors share it,
// unless it has only what one selector picks.
type snapshotKey struct {
	store          uint64
	version        uint64
	namespace      string
	labels, fields string
}

// key lacks the version.
func (l listing) key(isSelected bool) snapshotKey {
	key := snapshotKey{store: l.view.Store.ID, namespace: l.Namespace}
	if isSelected {
		key.labels, key.fields = l.filter.Selector.Labels, l.filter.Selector.Fields
	}
	return key
}

// pager cuts snapshots into pages, and keeps those that have more.
type pager struct {
	isWildcard func(apipath.Collection) bool
	snapshots  *recent.Map[snapshotKey, *store.Snapshot]
}

func newPager(isWildcard func(apipath.Collection) bool, account *budget.Account) *pager {
	count := func(snapshot *store.Snapshot, loan *budget.Loan) func() {
		// The list of pointers is the snapshot's own from the start.
		pointers := int64(cap(snapshot.Objects)) * int64(unsafe.Sizeof(snapshot.Objects[0]))
		loan.Resize(pointers)
		return snapshot.Hold(loanAbove{loan, pointers})
	}
	return &pager{isWildcard, recent.NewMap[snapshotKey](account, count)}
}

// loanAbove adds a constant to a loan's size.
type loanAbove struct {
	loan *budget.Loan
	base int64
}

func (l loanAbove) Resize(size int64) { l.loan.Resize(l.base + size) }

// canPage reports whether we know how the server writes this request's keys, since our tokens are the server's.
func (p *pager) canPage(r *registry.Request) bool {
	narrowsKeys := r.Selector.Uses(query.NamespaceField) || r.Selector.Pinned(query.NameField) != ""
	return !narrowsKeys && !p.isWildcard(r.Collection)
}

// first takes the objects from the store, unless it is given a snapshot of just those that are asked for.
func (p *pager) first(l listing, snapshot *store.Snapshot) (page *Page, err error) {
	key := l.key(snapshot != nil)
	if snapshot == nil {
		if snapshot, err = l.snapshot(l.filter); err != nil {
			return nil, err
		}
	}
	// The server's watch cache ignores the limit of a list at version 0.
	limited := l.Limit > 0 && (l.ResourceVersion != "0" || !kube.TraitsOf(l.Resource).HasWatchCache)
	count, canPage := int64(len(snapshot.Objects)), p.canPage(l.Request)
	switch {
	case !limited, count < l.Limit, count == l.Limit && !canPage:
		return l.page(snapshot, snapshot.Objects), nil
	case !canPage:
		return nil, source.Miss(source.ForeignPage)
	case !l.filter.Selector.Empty() && key == l.key(false):
		snapshot, err = l.snapshot(&store.Filter{Namespace: l.Namespace})
		if err != nil {
			return nil, err
		}
	}
	return p.cut(l, key, snapshot, snapshot.Objects), nil
}

// next returns nil unless it has the snapshot of the request's token.
func (p *pager) next(l listing) *Page {
	version, lastKey, ours := query.DecodeContinue(l.Continue)
	var key snapshotKey
	var snapshot *store.Snapshot
	var held bool
	for _, isSelected := range []bool{false, true} {
		if !held {
			key = l.key(isSelected)
			key.version = version
			snapshot, held = p.snapshots.Get(key)
		}
	}
	if !ours || !held || !p.canPage(l.Request) {
		return nil
	}
	lastKey = keyPrefix(l.Request) + lastKey
	next := sort.Search(len(snapshot.Objects), func(i int) bool { return snapshot.Objects[i].Key > lastKey })
	return p.cut(l, key, snapshot, snapshot.Objects[next:])
}

// cut takes a page off the front of the rest of a snapshot.
func (p *pager) cut(l listing, key snapshotKey, snapshot *store.Snapshot, rest []*wire.Object) *Page {
	var items []*wire.Object
	for len(rest) > 0 && (l.Limit == 0 || int64(len(items)) < l.Limit) {
		if l.filter.Matches(rest[0]) {
			items = append(items, rest[0])
		}
		rest = rest[1:]
	}
	page := l.page(snapshot, items)
	if len(rest) == 0 {
		return page
	}
	key.version = snapshot.Version
	p.snapshots.Put(key, snapshot)
	lastKey := strings.TrimPrefix(items[len(items)-1].Key, keyPrefix(l.Request))
	page.Continue = query.EncodeContinue(snapshot.Version, lastKey)
	if l.Selector.Empty() {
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

package multicluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

var clusterColumn = metav1.TableColumnDefinition{
	Name: "Cluster", Type: "string", Description: "The cluster that the object is in.",
}

// listing is one member's list. Its items are the cache's own, and are qualified only as they are sent.
type listing struct {
	wire.List
	qualifier *wire.Qualifier
	// free gives its memory back.
	free func()
}

// item returns one of its objects as the fleet has it.
func (l *listing) item(o *wire.Object) *wire.Object {
	if l.DropsManagedFields {
		o = o.WithoutManagedFields()
	}
	return o.Qualified(l.qualifier)
}

// List gives the whole of every member's list. Like an API server's cache, it ignores a limit.
func (f reader) List(ctx context.Context, r read.Request) (*read.Page, error) {
	from, err := f.listStart(&r.Options)
	if err != nil {
		return nil, err
	}
	fan := f.newFan(ctx, f.members)
	context.AfterFunc(ctx, fan.close)
	list := func(ctx context.Context, m Member) (*listing, http.Header, error) {
		part := listOf(f.requestTo(m, r), from[m.Name])
		switch {
		case r.Exact() && part.ResourceVersion == "":
			return nil, nil, errors.New("the resourceVersion has no position in it")
		case r.Exact():
			part.Match = metav1.ResourceVersionMatchExact
		case r.ResourceVersion == "0":
			part.ResourceVersion = "0"
		}
		return fan.list(ctx, m, part)
	}
	fan.acceptsOld = r.ResourceVersion == "0"
	all := gather(fan, timeoutFor(r.RequestTimeout), list)
	if err := failureOfRead(all); err != nil {
		return nil, err
	}
	page := &read.Page{List: *join(all), Source: source.Proxy, Reason: source.Fleet, Arrived: time.Now()}
	if err := all.incomplete(); err != nil && !f.allowsPartial {
		return nil, err
	}
	page.Warnings = all.warnings()
	release, err := all.answered()[0].AwaitTurn(ctx, page.Size())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, release)
	return page, nil
}

// requestTo returns the request in one member's own names.
func (f reader) requestTo(m Member, r read.Request) read.Request {
	r.Selector = selectorIn(&r, m.Name, f.all)
	return r
}

// listOf is a member's list of what a request selects, at a version of that member's.
func listOf(r read.Request, version string) read.Request {
	r.Options = query.Options{Selector: r.Selector, IncludeObject: r.IncludeObject, ResourceVersion: version}
	r.Accept = wire.ListAccept(r.Accept)
	return r
}

func (f reader) listStart(o *query.Options) (positions, error) {
	switch {
	case o.Continue != "":
		return nil, expired("the fleet gives no continue tokens")
	case o.HasVersion():
		return parsePositions(o.ResourceVersion, f.members)
	default:
		return positions{}, nil
	}
}

// failureOfRead is failure, or a 410 if any member's position has expired.
func failureOfRead[T any](all replies[T]) error {
	for _, r := range all {
		if isExpired(r.err) {
			return expiredIn(r.Member, r.err)
		}
	}
	return all.failure()
}

func expiredIn(m Member, cause error) error {
	return expired(named([]string{m.Name})+":", cause.Error())
}

// list holds a member's list until all of it has come, so that one that fails half way can be left out.
func (f *fan) list(ctx context.Context, m Member, r read.Request) (*listing, http.Header, error) {
	ctx, letGo := context.WithCancel(ctx)
	page, err := m.Reader.List(ctx, r)
	if err != nil {
		letGo()
		return nil, nil, err
	}
	l, header := &listing{List: page.List, qualifier: qualifierOf(m), free: letGo}, http.Header{"Warning": page.Warnings}
	if page.More == nil {
		return l, header, nil
	}
	defer letGo()
	memory := f.newHold(ctx)
	l.Items, l.More, l.free = nil, nil, memory.Close
	for o, err := range page.All() {
		if err == nil {
			err = awaitRoom(ctx, memory, o.Len())
		}
		if err != nil {
			l.free()
			return nil, nil, err
		}
		l.Items = append(l.Items, o)
	}
	context.AfterFunc(f.ctx, l.free)
	l.Type, l.ResourceVersion = page.Type, page.ResourceVersion
	return l, header, nil
}

// join returns one list of those that have come. A member whose list is of another kind becomes a failure.
func join(all replies[*listing]) *wire.List {
	// Only its items show how a list of custom resources is written.
	lists := all.answered()
	model := lists[max(0, slices.IndexFunc(lists, func(r reply[*listing]) bool { return len(r.value.Items) > 0 }))]
	joined, table, at := &wire.List{Type: model.value.Type}, wire.NewJoinedTable(clusterColumn), positions{}
	for i, r := range all {
		switch {
		case r.err != nil:
		case len(r.value.Items) > 0 && r.value.Type.Kind != joined.Type.Kind:
			all[i].err = fmt.Errorf("it answers with %s, and %s with %s",
				r.value.Type.Kind, named([]string{model.Name}), joined.Type.Kind)
		case joined.Type.Shape == wire.Table && r.value.Type.Shape == wire.Table:
			table.Include(r.value.Type)
			joined.Type = table.Type()
		}
	}
	lists = all.answered()
	ends := make([]int, len(lists))
	for i, r := range lists {
		at[r.Name], joined.Items = r.value.ResourceVersion, append(joined.Items, r.value.Items...)
		ends[i] = len(joined.Items)
	}
	joined.ResourceVersion = at.String()
	joined.Edit = func(index int) *wire.Object {
		from, _ := slices.BinarySearch(ends, index+1)
		o := lists[from].value.item(joined.Items[index])
		if joined.Type.Shape == wire.Table {
			return table.Row(o, lists[from].Name)
		}
		return o
	}
	return joined
}

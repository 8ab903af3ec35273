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

// listing is one member's list, with its items annotated.
type listing struct {
	wire.List
	// free gives its memory back.
	free func()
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
		part := listOf(r, from[m.Name])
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
	all := gather(fan, timeoutFor(r.RequestTimeout), list)
	if err := failureOfRead(all); err != nil {
		return nil, err
	}
	page := &read.Page{List: *join(all), Source: source.Proxy, Reason: source.Fleet, Arrived: time.Now()}
	page.Warnings = all.warnings()
	return page, nil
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
	ctx, copied := context.WithCancel(ctx)
	defer copied()
	page, err := m.Reader.List(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	var taken int64
	l := &listing{free: func() { f.memory.Free(taken) }}
	for o, err := range page.All() {
		if err == nil && !f.memory.Take(int64(o.Len())) {
			err = errNoRoom
		}
		if err != nil {
			l.free()
			return nil, nil, err
		}
		if taken += int64(o.Len()); page.DropsManagedFields {
			o = o.WithoutManagedFields()
		}
		l.Items = append(l.Items, o.Annotated(clusterAnnotation, m.Name))
	}
	l.Type, l.ResourceVersion = page.Type, page.ResourceVersion
	return l, http.Header{"Warning": page.Warnings}, nil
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
	for _, r := range all.answered() {
		at[r.Name] = r.value.ResourceVersion
		for i, o := range r.value.Items {
			if joined.Type.Shape == wire.Table {
				r.value.Items[i] = table.Row(o, r.Name)
			}
		}
		joined.Items = append(joined.Items, r.value.Items...)
	}
	joined.ResourceVersion = at.String()
	return joined
}

package fleetview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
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

// serveList answers with the whole of every member's list. Like an API server's cache, it ignores a limit.
func serveList(x *exchange) error {
	from, err := listStart(x)
	if err != nil {
		return err
	}
	list := func(ctx context.Context, m Member) (*listing, http.Header, error) {
		c := x.call()
		switch version := from[m.Name]; {
		case version != "" && x.options.Exact():
			c.values.Set("resourceVersion", version)
			c.values.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
		case version != "":
			c.values.Set("resourceVersion", version)
		case x.options.Exact():
			return nil, nil, errors.New("the resourceVersion has no position in it")
		case x.options.ResourceVersion == "0":
			c.values.Set("resourceVersion", "0")
		}
		return readList(ctx, x.fan, m, c)
	}
	all := gather(x.fan, patienceFor(x.options.RequestTimeout), list)
	if err := failureOfRead(all); err != nil {
		return err
	}
	joined := join(all)
	mustBeWhole(deliver.List(x.w, x.r.Request, joined, all.warnings()))
	return nil
}

func listStart(x *exchange) (positions, error) {
	switch {
	case x.options.Continue != "":
		return nil, expired("the fleet gives no continue tokens")
	case x.options.HasVersion():
		return parsePositions(x.options.ResourceVersion, x.r.Members)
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

// mustBeWhole cuts off an answer that could not be written, so that it doesn't look whole.
func mustBeWhole(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

// readList holds a list until all of it has come, so that a member that fails half way can be left out.
func readList(ctx context.Context, f *fan, m Member, c call) (*listing, http.Header, error) {
	response, err := f.open(ctx, m, c)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body := &meter{body: response.Body, memory: f.memory}
	reader := (&wire.Decoder{Encoding: wire.JSON}).Items(body)
	defer reader.Close()
	var items []*wire.Object
	for {
		o, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			l := &listing{List: reader.List, free: body.free}
			l.Items = items
			return l, response.Header, nil
		case err != nil:
			body.free()
			return nil, nil, err
		}
		items = append(items, o.Annotated(clusterAnnotation, m.Name))
	}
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

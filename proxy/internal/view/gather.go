package view

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
)

const (
	// maxHeldBytes is how much of an answer is held if it could also be passed on as it arrives.
	maxHeldBytes = 4 << 20
	// readerBytes is what reading a list takes before its objects are counted: a large object, and its buffer.
	readerBytes = 3 << 19
	// Namespaces are listed in rounds that double, so that a short page asks for few that it doesn't need.
	firstRound, maxRound = 4, 64
)

var errTooLarge = apierrors.NewRequestEntityTooLargeError("watchproxy has no room to put this list of a view " +
	"together (see --max-cache-bytes): ask for pages, with a limit, or accept JSON")

// gatherer makes one list of a view from lists of the cluster's.
type gatherer struct {
	read.Request
	transport http.RoundTripper
	memory    *fair.Hold
	// only is set for a list of all namespaces, of which the others are dropped as they arrive.
	only *query.Namespaces
	// canStream is set if the list need not be held. It then has only what room allows, and waits for no memory.
	canStream bool
	room      atomic.Int64
}

// pageSize is the limit that a view's list keeps to, or zero.
func pageSize(o *query.Options) int {
	// The server ignores a limit at version 0, and writes other keys into the tokens of such selectors.
	if o.ResourceVersion == "0" || o.Selector.Uses(query.NamespaceField) || o.Selector.Uses(query.NameField) {
		return 0
	}
	return int(min(o.Limit, math.MaxInt32))
}

// cut ends a page after its first items. The token names the last of those, and so nothing that the consumer can't see.
func cut(list *wire.List, size int) {
	list.Items = list.Items[:size]
	list.Continue = query.EncodeContinue(wire.ParseVersion(list.ResourceVersion), list.Items[size-1].Key)
}

// gather lists each namespace at one version, so that the result is a state which the cluster had.
// That is the most recent, unless the options name an exact one or continue a list. There must be a namespace.
//
// A long list is passed on as it arrives. That takes JSON, since protobuf begins with the length of the whole.
func (g *gatherer) gather(ctx context.Context, namespaces []string) (*wire.List, error) {
	first := g.firstQuery()
	if version, lastKey, continues := query.DecodeContinue(g.Continue); continues {
		namespace, name, _ := strings.Cut(lastKey, "/")
		at := slices.Index(namespaces, namespace)
		if at < 0 {
			return nil, ErrChanged
		}
		namespaces, first = namespaces[at:], url.Values{"continue": {query.EncodeContinue(version, name)}}
	}
	json := wire.JSONAccept(g.Accept)
	g.canStream = json != ""
	g.room.Store(maxHeldBytes)
	list, err := g.page(ctx, namespaces, first)
	if !errors.Is(err, errTooLarge) || !g.canStream {
		return list, err
	}
	g.memory.Close()
	g.Accept = json
	return g.stream(ctx, namespaces, first)
}

// page holds as much as the request's limit asks for.
func (g *gatherer) page(ctx context.Context, namespaces []string, first url.Values) (*wire.List, error) {
	size := pageSize(&g.Options)
	list, err := g.list(ctx, namespaces[0], first, size)
	if err == nil && size > 0 && wire.ParseVersion(list.ResourceVersion) == 0 {
		size = 0 // an API without versions can't be paged
		list, err = g.list(ctx, namespaces[0], first, size)
	}
	if err != nil {
		return nil, err
	}

	isFull := func() bool { return size > 0 && len(list.Items) >= size }
	rest := namespaces[1:]
	for round := firstRound; len(rest) > 0 && !isFull(); round = min(2*round, maxRound) {
		some := rest[:min(len(rest), round)]
		rest = rest[len(some):]
		if err := g.extend(ctx, list, some, max(0, size-len(list.Items))); err != nil {
			return nil, err
		}
	}
	if isFull() && (len(list.Items) > size || list.Continue != "" || len(rest) > 0) {
		cut(list, size)
	}
	return list, nil
}

// stream returns a list whose More reads one namespace after another. Like an API server's cache, it ignores a limit.
func (g *gatherer) stream(ctx context.Context, namespaces []string, at url.Values) (*wire.List, error) {
	list := &wire.List{}
	var open *kube.Runs
	var mu sync.Mutex // a list that is given up is closed on another goroutine
	context.AfterFunc(ctx, func() {
		mu.Lock()
		defer mu.Unlock()
		open.Close()
	})
	list.More = func() (items []*wire.Object, err error) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if open == nil {
			at["limit"] = nil
			if open, err = g.client(namespaces[0]).OpenRuns(ctx, at); err != nil {
				return nil, err
			}
		}
		items, err = open.Next()
		items = slices.DeleteFunc(items, func(o *wire.Object) bool { return !g.only.Has(o.Namespace) })
		list.ResourceVersion = cmp.Or(list.ResourceVersion, open.ResourceVersion)
		if len(list.Items) == 0 {
			list.Type = open.Type // only items show whether they carry their kind
		}
		if err != nil {
			open.Close()
			open, namespaces, at = nil, namespaces[1:], versionOf(list)
		}
		if errors.Is(err, io.EOF) && len(namespaces) > 0 {
			err = nil
		}
		return items, err
	}
	for len(list.Items) == 0 && list.More != nil {
		items, err := list.More()
		if list.Items = items; errors.Is(err, io.EOF) {
			list.More = nil
		} else if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// whole lists the collection as it is. With a size, it may stop once it has that many items.
func (g *gatherer) whole(ctx context.Context, size int) (*wire.List, error) {
	list, err := g.list(ctx, g.Namespace, g.firstQuery(), size)
	if err == nil {
		list.Continue = ""
	}
	return list, err
}

func (g *gatherer) firstQuery() url.Values {
	if g.Exact() {
		return kube.Exactly(g.ResourceVersion)
	}
	return url.Values{}
}

// versionOf is the query for another namespace's part of a list.
func versionOf(list *wire.List) url.Values {
	if wire.ParseVersion(list.ResourceVersion) == 0 {
		return url.Values{}
	}
	return kube.Exactly(list.ResourceVersion)
}

// extend adds the objects of more namespaces to a list. It leaves a Continue there if one of them has more.
func (g *gatherer) extend(ctx context.Context, list *wire.List, namespaces []string, size int) error {
	parts := make([]*wire.List, len(namespaces))
	lists, ctx := errgroup.WithContext(ctx)
	for i, namespace := range namespaces {
		lists.Go(func() (err error) {
			parts[i], err = g.list(ctx, namespace, versionOf(list), size)
			return err
		})
	}
	if err := lists.Wait(); err != nil {
		return err
	}
	for _, part := range parts {
		if len(list.Items) == 0 {
			list.Type = part.Type
		}
		if list.Items, list.Continue = append(list.Items, part.Items...), part.Continue; list.Continue != "" {
			break
		}
	}
	return nil
}

// list returns all of one namespace or, given a size, at least that many items if there are.
func (g *gatherer) list(ctx context.Context, namespace string, at url.Values, size int) (*wire.List, error) {
	if g.only == nil {
		return g.client(namespace).ListUpTo(ctx, at, size, func(o *wire.Object) error { return g.hold(ctx, o) })
	}
	var items []*wire.Object
	at["limit"] = nil
	page, err := g.client(namespace).Each(ctx, at, func(o *wire.Object) error {
		if !g.only.Has(o.Namespace) {
			return nil
		}
		items = append(items, o)
		return g.hold(ctx, o)
	})
	if err != nil {
		return nil, err
	}
	page.Items = items
	return page.List, nil
}

func (g *gatherer) hold(ctx context.Context, o *wire.Object) (err error) {
	switch size := int64(o.Len()); {
	case !g.canStream:
		err = g.memory.Await(ctx, size)
	case g.room.Add(-size) < 0 || !g.memory.Take(size):
		err = budget.ErrTooLarge
	}
	if errors.Is(err, budget.ErrTooLarge) {
		return errTooLarge
	}
	return err
}

func (g *gatherer) client(namespace string) *kube.CollectionClient {
	client := g.Client(kube.Server{}, g.transport)
	client.Namespace = namespace
	return client
}

package view

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// maxGatherBytes bounds one answer that a view puts together, since it is held in memory.
const maxGatherBytes = 256 << 20

var errTooLarge = apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
	"a view gathers at most %d MiB for one answer: ask for pages, with a limit", maxGatherBytes>>20))

// Gatherer makes one list of a view from lists of the cluster's.
type Gatherer struct {
	Transport http.RoundTripper
	apipath.Collection
	// Options and Accept are those of the consumer's list.
	query.Options
	Accept string
}

// PageSize is the limit that a view's list keeps to, or zero.
func PageSize(o *query.Options) int {
	// The server ignores a limit at version 0, and writes other keys into the tokens of such selectors.
	if o.ResourceVersion == "0" || o.Selector.Uses(query.NamespaceField) || o.Selector.Uses(query.NameField) {
		return 0
	}
	return int(min(o.Limit, maxGatherBytes))
}

// Cut ends a page after its first items. The token names the last of those, and so nothing that the consumer can't see.
func Cut(list *wire.List, size int) {
	list.Items = list.Items[:size]
	list.Continue = query.EncodeContinue(wire.ParseVersion(list.ResourceVersion), list.Items[size-1].Key)
}

// Gather lists each namespace at one version, so that the result is a state which the cluster had.
// That is the most recent, unless the options name an exact one or continue a list. There must be a namespace.
func (g *Gatherer) Gather(ctx context.Context, namespaces []string) (*wire.List, error) {
	size, first := PageSize(&g.Options), g.firstQuery()
	if version, lastKey, continues := query.DecodeContinue(g.Continue); continues {
		namespace, name, _ := strings.Cut(lastKey, "/")
		at := slices.Index(namespaces, namespace)
		if at < 0 {
			return nil, ErrChanged
		}
		namespaces, first = namespaces[at:], url.Values{"continue": {query.EncodeContinue(version, name)}}
	}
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
	for len(rest) > 0 && !isFull() {
		some := rest[:min(len(rest), parallelRequests)]
		rest = rest[len(some):]
		if err := g.extend(ctx, list, some, max(0, size-len(list.Items))); err != nil {
			return nil, err
		}
	}
	if isFull() && (len(list.Items) > size || list.Continue != "" || len(rest) > 0) {
		Cut(list, size)
	}
	return list, nil
}

// Whole lists the collection as it is. With a size, it may stop once it has that many items.
func (g *Gatherer) Whole(ctx context.Context, size int) (*wire.List, error) {
	list, err := g.list(ctx, g.Namespace, g.firstQuery(), size)
	if err == nil {
		list.Continue = ""
	}
	return list, err
}

func (g *Gatherer) firstQuery() url.Values {
	if g.Exact() {
		return kube.Exactly(g.ResourceVersion)
	}
	return url.Values{}
}

// extend adds the objects of more namespaces to a list. It leaves a Continue there if one of them has more.
func (g *Gatherer) extend(ctx context.Context, list *wire.List, namespaces []string, size int) error {
	parts := make([]*wire.List, len(namespaces))
	lists, ctx := errgroup.WithContext(ctx)
	for i, namespace := range namespaces {
		lists.Go(func() (err error) {
			version := url.Values{}
			if wire.ParseVersion(list.ResourceVersion) != 0 {
				version = kube.Exactly(list.ResourceVersion)
			}
			parts[i], err = g.list(ctx, namespace, version, size)
			return err
		})
	}
	if err := lists.Wait(); err != nil {
		return err
	}
	for _, part := range parts {
		if err := join(list, part); err != nil || list.Continue != "" {
			return err
		}
	}
	return nil
}

func join(list, next *wire.List) error {
	if len(list.Items) == 0 {
		list.Type = next.Type // only items show whether they carry their kind
	}
	list.Items, list.Continue = append(list.Items, next.Items...), next.Continue
	if list.Size() > maxGatherBytes {
		return errTooLarge
	}
	return nil
}

// list returns all of one namespace or, given a size, at least that many items if there are.
func (g *Gatherer) list(ctx context.Context, namespace string, at url.Values, size int) (*wire.List, error) {
	client := kube.Server{}.Client(g.Transport, g.Collection, g.Accept)
	client.Namespace, client.Selector = namespace, g.Selector
	if g.IncludeObject != "" {
		client.Query = url.Values{"includeObject": {string(g.IncludeObject)}}
	}
	bytes := 0
	return client.ListUpTo(ctx, at, size, func(o *wire.Object) error {
		if bytes += o.Len(); bytes > maxGatherBytes {
			return errTooLarge
		}
		return nil
	})
}

// CurrentVersion asks for the cluster's version, by the cheapest list of a collection. It is zero if that is no number.
func CurrentVersion(ctx context.Context, as http.RoundTripper, c apipath.Collection) (uint64, error) {
	version, err := kube.Server{}.Client(as, c, "").CurrentVersion(ctx)
	return wire.ParseVersion(version), err
}

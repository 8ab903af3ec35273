package kube

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// pagedAttempts is how often a list may expire midway before it is asked for in one piece.
const pagedAttempts = 3

// Page is a list, or one page of it.
type Page struct {
	*wire.List
	// Warnings are the server's Warning headers, such as those on a deprecated API.
	Warnings []string
}

// each shows visit the objects that next gives, until io.EOF.
func each(next func() (*wire.Object, error), visit func(*wire.Object) error) error {
	for {
		o, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(o)
		}
		if err != nil {
			return err
		}
	}
}

// page shows visit the objects of one page, and returns the rest of it.
func (c *CollectionClient) page(ctx context.Context, values url.Values, visit func(*wire.Object) error) (Page, error) {
	page, err := c.openPage(ctx, values)
	if err != nil {
		return Page{}, err
	}
	defer page.close()
	if err := each(page.next, visit); err != nil {
		return Page{}, err
	}
	return Page{List: new(page.List), Warnings: page.warnings}, nil
}

// Exactly is the query of a list at one version.
func Exactly(resourceVersion string) url.Values {
	return url.Values{"resourceVersion": {resourceVersion}, "resourceVersionMatch": {"Exact"}}
}

// Visit sees each object as it comes, and returns the one to keep. A list
// that has to begin again has a first object again. An error gives the list up.
type Visit func(first bool, o *wire.Object) (*wire.Object, error)

// List returns a whole list or an error, never a part: the most recent state, unless at names a version.
func (c *CollectionClient) List(ctx context.Context, at url.Values, visit Visit) (Page, error) {
	for range pagedAttempts {
		whole, err := c.allPages(ctx, at, visit)
		if !errors.Is(err, errPagesExpired) || len(at) > 0 {
			return whole, err
		}
	}
	return c.allPages(ctx, url.Values{"limit": nil}, visit)
}

func (c *CollectionClient) allPages(ctx context.Context, at url.Values, visit Visit) (Page, error) {
	var items []*wire.Object
	page, err := c.Each(ctx, at, func(o *wire.Object) error {
		o, err := visit(items == nil, o)
		items = append(items, o)
		return err
	})
	if err == nil {
		page.Items = items
	}
	return page, err
}

// Each shows visit each object of a list, and returns the list without them. It makes one attempt.
func (c *CollectionClient) Each(ctx context.Context, at url.Values, visit func(*wire.Object) error) (Page, error) {
	listing, err := c.Open(ctx, at)
	if err != nil {
		return Page{}, err
	}
	defer listing.Close()
	if err := each(listing.Next, visit); err != nil {
		return Page{}, err
	}
	return listing.Page, nil
}

// ListUpTo is for a list that is passed on in pages. It stops, with the server's Continue, after the page that
// brings it to the limit. With a limit of zero it asks for everything at once. An error of admit gives the list up.
func (c *CollectionClient) ListUpTo(
	ctx context.Context, at url.Values, limit int, admit func(*wire.Object) error,
) (*wire.List, error) {
	var list *wire.List
	var items []*wire.Object
	var seen progress
	for {
		values := url.Values{}
		maps.Copy(values, at)
		if limit > 0 {
			values.Set("limit", strconv.Itoa(limit))
		}
		hadItems := len(items) > 0
		page, err := c.page(ctx, values, func(o *wire.Object) error {
			items, seen.lastKey = append(items, o), o.Key
			return admit(o)
		})
		if err != nil {
			return nil, err
		}
		list = cmp.Or(list, page.List)
		if !hadItems {
			list.Type = page.Type // only items show whether they carry their kind
		}
		list.Items, list.Continue = items, page.Continue
		if page.Continue == "" || limit > 0 && len(items) >= limit {
			return list, nil
		}
		if err := seen.notePage(ctx, page.Continue); err != nil {
			return nil, err
		}
		at = url.Values{"continue": {page.Continue}}
	}
}

// Probe asks for one object at most, and so for a version that is never behind the last finished write.
// Most selectors make an old server scan the collection, so it keeps only a name: rights may be for that alone.
func (c *CollectionClient) Probe(ctx context.Context) (Page, error) { return c.probeAt(ctx, "") }

// probeAt is a Probe at exactly a version, if it is given one.
func (c *CollectionClient) probeAt(ctx context.Context, resourceVersion string) (Page, error) {
	values := url.Values{}
	if name := c.Selector.Pinned(query.NameField); name != "" {
		values = byName(name)
	}
	if resourceVersion != "" {
		maps.Copy(values, Exactly(resourceVersion))
	}
	return c.probe(ctx, values)
}

// ProbeSelected is a Probe whose object, if it has one, the client's selector picks.
func (c *CollectionClient) ProbeSelected(ctx context.Context) (Page, error) {
	return c.probe(ctx, c.Selector.Values())
}

func (c *CollectionClient) probe(ctx context.Context, selector url.Values) (Page, error) {
	probe := c.Client(c.Transport, c.Collection, wire.MetadataAccept)
	probe.Query, probe.SilenceTimeout = selector, min(c.SilenceTimeout, shortTimeout)
	var first []*wire.Object
	page, err := probe.page(ctx, url.Values{"limit": {"1"}}, func(o *wire.Object) error {
		if first == nil { // a server may ignore the limit
			first = append(first, o)
		}
		return nil
	})
	if err == nil {
		page.Items = first
	}
	return page, err
}

// CurrentVersion is the version of a Probe.
func (c *CollectionClient) CurrentVersion(ctx context.Context) (string, error) {
	page, err := c.Probe(ctx)
	if err != nil {
		return "", err
	}
	return page.ResourceVersion, nil
}

// TryFieldLabel returns nil if the server accepts a label in field selectors, and its 400 if it doesn't.
func (c *CollectionClient) TryFieldLabel(ctx context.Context, label string, namespaced bool) error {
	// With a namespace and a name, the server looks up one key.
	probe := *c
	if namespaced {
		probe.Namespace = cmp.Or(c.Namespace, metav1.NamespaceDefault)
	}
	terms := fields.AndSelectors(
		fields.OneTermEqualSelector(query.NameField, "watchproxy-probe"), fields.OneTermEqualSelector(label, ""))
	_, err := probe.probe(ctx, url.Values{"fieldSelector": {terms.String()}})
	return err
}

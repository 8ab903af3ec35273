package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	pageSize = "500"
	// pagedAttempts is how often a list may expire midway before it is asked for in one piece.
	pagedAttempts = 3
)

var errPagesExpired = errors.New("the list expired between two pages")

// Page is one page of a list.
type Page struct {
	*wire.List
	// Warnings are the server's Warning headers, such as those on a deprecated API.
	Warnings []string
}

func (c *Client) page(ctx context.Context, values url.Values) (Page, error) {
	request := kubeclient.NewGet(ctx, c.Path(), c.queryWith(values), wire.ListAccept(c.Accept))
	document, header, err := c.long().Read(request)
	if err != nil {
		return Page{}, err
	}
	list, err := c.Decode(document, header)
	return Page{List: list, Warnings: header.Values("Warning")}, err
}

// Decode reads the body of a list of the collection.
func (c *Client) Decode(document []byte, header http.Header) (*wire.List, error) {
	decoder, err := c.decoder(header)
	if err != nil {
		return nil, err
	}
	return decoder.List(document)
}

// Exactly is the query of a list at one version.
func Exactly(resourceVersion string) url.Values {
	return url.Values{"resourceVersion": {resourceVersion}, "resourceVersionMatch": {"Exact"}}
}

// FirstPage begins a list: the most recent state, unless at names a version.
func (c *Client) FirstPage(ctx context.Context, at url.Values) (Page, error) {
	values := url.Values{"limit": {pageSize}}
	maps.Copy(values, at)
	page, err := c.page(ctx, values)
	if err != nil || !page.Type.KindIsGuess() {
		return page, err
	}
	resource, err := c.Discover(ctx)
	page.Type = page.Type.WithKind(resource.Kind)
	return page, err
}

// NextPage goes on with a list whose last page has a continue token.
func (c *Client) NextPage(ctx context.Context, last Page) (Page, error) {
	page, err := c.page(ctx, url.Values{"limit": {pageSize}, "continue": {last.Continue}})
	if err == nil && page.Continue == last.Continue {
		err = fmt.Errorf("%w: a list's pages go in a circle", wire.ErrMalformed)
	}
	return page, err
}

// Visit sees the objects of each page as they come, and may replace them. A list
// that has to begin again has a first page again. An error gives the list up.
type Visit func(first bool, items []*wire.Object) error

// List returns a whole list or an error, never a part. The visit may be nil.
func (c *Client) List(ctx context.Context, at url.Values, visit Visit) (Page, error) {
	for range pagedAttempts {
		whole, err := c.allPages(ctx, at, visit)
		if !errors.Is(err, errPagesExpired) || len(at) > 0 {
			return whole, err
		}
	}
	return c.allPages(ctx, url.Values{"limit": nil}, visit)
}

func (c *Client) allPages(ctx context.Context, at url.Values, visit Visit) (Page, error) {
	whole, err := c.FirstPage(ctx, at)
	if err != nil {
		return Page{}, err
	}
	var items []*wire.Object
	for page := whole; ; {
		if visit != nil {
			if err := visit(page.List == whole.List, page.Items); err != nil {
				return Page{}, err
			}
		}
		items = append(items, page.Items...)
		if page.Continue == "" {
			whole.Items, whole.Continue = items, ""
			return whole, nil
		}
		page, err = c.NextPage(ctx, page)
		if kubeclient.Code(err) == http.StatusGone {
			return Page{}, fmt.Errorf("%w: %w", errPagesExpired, err)
		}
		if err != nil {
			return Page{}, err
		}
	}
}

// Probe asks for one object at most, and so for a version that is never behind the last finished write.
// Most selectors make an old server scan the collection, so it keeps only a name: rights may be for that alone.
func (c *Client) Probe(ctx context.Context) (Page, error) { return c.probeAt(ctx, "") }

// probeAt is a Probe at exactly a version, if it is given one.
func (c *Client) probeAt(ctx context.Context, resourceVersion string) (Page, error) {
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
func (c *Client) ProbeSelected(ctx context.Context) (Page, error) {
	return c.probe(ctx, c.Selector.Values())
}

func (c *Client) probe(ctx context.Context, selector url.Values) (Page, error) {
	probe := c.Server.Client(c.Transport, c.Collection, wire.MetadataAccept)
	probe.Query, probe.SilenceTimeout = selector, min(c.SilenceTimeout, shortTimeout)
	return probe.page(ctx, url.Values{"limit": {"1"}})
}

// CurrentVersion is the version of a Probe.
func (c *Client) CurrentVersion(ctx context.Context) (string, error) {
	page, err := c.Probe(ctx)
	if err != nil {
		return "", err
	}
	return page.ResourceVersion, nil
}

// TryFieldLabel returns nil if the server accepts a label in field selectors, and its 400 if it doesn't.
func (c *Client) TryFieldLabel(ctx context.Context, label string, namespaced bool) error {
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

package upstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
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

func (c *Client) page(ctx context.Context, query url.Values) (Page, error) {
	request := kubeclient.NewGet(ctx, c.Path(), c.queryWith(query), wire.ListAccept(c.Accept))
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
	query := url.Values{"limit": {pageSize}}
	maps.Copy(query, at)
	page, err := c.page(ctx, query)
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
// It sends no selector but the given one, since most make an old server scan the collection.
func (c *Client) Probe(ctx context.Context, cheapSelector url.Values) (Page, error) {
	probe := *c
	probe.Accept, probe.Query, probe.SilenceTimeout = wire.MetadataAccept, cheapSelector, min(c.SilenceTimeout, shortTimeout)
	return probe.page(ctx, url.Values{"limit": {"1"}})
}

// CurrentVersion is the version of a Probe.
func (c *Client) CurrentVersion(ctx context.Context, cheapSelector url.Values) (string, error) {
	page, err := c.Probe(ctx, cheapSelector)
	if err != nil {
		return "", err
	}
	return page.ResourceVersion, nil
}

package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	pageSize = "500"
	// maxPages is fifty million objects, where etcd holds a few million.
	maxPages = 100_000
	// maxIdlePages is how many pages in a row may bring nothing new. kube-apiserver sends no such page but the last,
	// but a gateway that filters lists may. From the second on they are asked for idlePagePause apart.
	maxIdlePages, idlePagePause = 100, 200 * time.Millisecond
	// objectTimeout is how long one object may take. It is what kube-apiserver gives a whole page.
	objectTimeout = time.Minute
)

var (
	errPagesExpired = errors.New("the list expired between two pages")
	errCircle       = fmt.Errorf("%w: a list's pages go in a circle", wire.ErrMalformed)
	errTooManyPages = fmt.Errorf("%w: a list has more than the limit of %d pages", wire.ErrMalformed, maxPages)
	errIdlePages    = fmt.Errorf("%w: %d pages of a list in a row have nothing new", wire.ErrMalformed, maxIdlePages)
	errOtherPage    = fmt.Errorf("%w: a page that was asked for again is not the same", wire.ErrMalformed)
	errTrickle      = fmt.Errorf("%w: a list brought no whole object for too long", wire.ErrMalformed)
)

// pageReader is the answer to one request for a page.
type pageReader struct {
	*wire.ListReader
	warnings []string
	body     io.Closer
	// slow ends the request if an object takes longer than timeout. It runs only during Next.
	slow    *time.Timer
	timeout time.Duration
	ctx     context.Context
	cancel  context.CancelCauseFunc
}

func (c *CollectionClient) openPage(ctx context.Context, values url.Values) (*pageReader, error) {
	p := &pageReader{timeout: max(objectTimeout, 2*c.SilenceTimeout)}
	p.ctx, p.cancel = context.WithCancelCause(ctx)
	request := NewGet(p.ctx, c.Path(), c.queryWith(values), wire.ListAccept(c.Accept))
	request.Header.Set("Accept-Encoding", "gzip")
	response, err := c.long().Do(request) //nolint:bodyclose // the reader owns it
	if err != nil {
		p.cancel(nil)
		return nil, err
	}
	body, err := wire.Decompress(response.Header, response.Body)
	if err == nil {
		p.ListReader, err = c.Items(response.Header, body)
	}
	if err != nil {
		p.cancel(nil)
		_ = response.Body.Close()
		return nil, err
	}
	p.warnings, p.body = response.Header.Values("Warning"), response.Body
	p.slow = time.AfterFunc(p.timeout, func() { p.cancel(errTrickle) })
	return p, nil
}

func (p *pageReader) next() (*wire.Object, error) {
	p.slow.Reset(p.timeout)
	o, err := p.Next()
	p.slow.Stop()
	if err != nil && errors.Is(context.Cause(p.ctx), errTrickle) {
		return nil, errTrickle
	}
	return o, err
}

func (p *pageReader) close() {
	p.slow.Stop()
	p.cancel(nil)
	_ = p.body.Close()
	p.Close()
}

// Items reads the body of a list of the collection.
func (c *CollectionClient) Items(header http.Header, body io.Reader) (*wire.ListReader, error) {
	decoder, err := c.decoder(header)
	if err != nil {
		return nil, err
	}
	return decoder.Items(body), nil
}

// Listing is a list that is being read, across its pages. It holds none of the objects that it has given.
type Listing struct {
	// Page is the first page's type, version and warnings, as far as they have come. It has no items.
	Page

	ctx    context.Context
	client *CollectionClient
	// page is the answer to query, or nil once the list is over.
	page  *pageReader
	query url.Values
	// given counts the page's objects. A page that is asked for again skips those that were given before.
	given, givenBefore int
	// sum covers the keys and versions of the objects that the page has given.
	sum      uint64
	progress progress
}

// Open begins a list: of the most recent state, unless at names a version. The caller must close it.
func (c *CollectionClient) Open(ctx context.Context, at url.Values) (*Listing, error) {
	query := url.Values{"limit": {pageSize}}
	maps.Copy(query, at)
	page, err := c.openPage(ctx, query)
	if err != nil {
		return nil, err
	}
	return &Listing{Page: Page{&wire.List{}, page.warnings}, ctx: ctx, client: c, page: page, query: query}, nil
}

// Next returns the next object. The error is io.EOF only once the whole list has come.
func (l *Listing) Next() (*wire.Object, error) {
	for l.page != nil {
		o, err := l.page.next()
		if l.progress.pages == 0 && l.givenBefore == 0 || l.Type == nil {
			l.Type, l.ResourceVersion = l.page.Type, l.page.ResourceVersion
		}
		switch {
		case errors.Is(err, io.EOF) && l.given < l.givenBefore:
			return nil, errOtherPage
		case errors.Is(err, io.EOF):
			if err := l.turnPage(); err != nil {
				return nil, err
			}
		case err != nil:
			return nil, err
		case l.given < l.givenBefore:
			l.given++
			if l.given == l.givenBefore && !l.isSamePage(o) {
				return nil, errOtherPage
			}
		default:
			l.given++
			l.progress.lastKey, l.sum = o.Key, addToSum(l.sum, o)
			return o, nil
		}
	}
	return nil, io.EOF
}

func (l *Listing) isSamePage(lastSkipped *wire.Object) bool {
	version := l.page.ResourceVersion
	return lastSkipped.Key == l.progress.lastKey && (version == "" || version == l.ResourceVersion)
}

func (l *Listing) turnPage() error {
	token := l.page.Continue
	if token == "" {
		l.Close()
		return l.findKind()
	}
	return l.continueAt(token)
}

func (l *Listing) continueAt(token string) error {
	if err := l.progress.notePage(l.ctx, token); err != nil {
		return err
	}
	l.query = url.Values{"limit": {cmp.Or(l.query.Get("limit"), pageSize)}, "continue": {token}}
	l.givenBefore, l.sum = 0, 0
	return l.request()
}

func (l *Listing) request() error {
	page, err := l.client.openPage(l.ctx, l.query)
	if Code(err) == http.StatusGone {
		return fmt.Errorf("%w: %w", errPagesExpired, err)
	}
	if err == nil {
		l.page.close()
		l.page, l.given = page, 0
	}
	return err
}

// findKind is for an empty list of custom resources, whose own kind a CRD may choose freely.
func (l *Listing) findKind() error {
	if !l.Type.KindIsGuess() {
		return nil
	}
	resource, err := l.client.Discover(l.ctx)
	l.Type = l.Type.WithKind(resource.Kind)
	return err
}

// Close ends the list. Its Page stays.
func (l *Listing) Close() {
	if l.page != nil {
		l.page.close()
		l.page = nil
	}
}

// progress tells a long list from one that will never end.
type progress struct {
	pages, idlePages int
	// lastKey is that of the last object, and lastPageKey what it was at the end of the page before.
	lastKey, lastPageKey string
	tokens               map[uint64]bool
}

var tokenSeed = maphash.MakeSeed()

// notePage returns nil once the page after this one may be asked for.
func (p *progress) notePage(ctx context.Context, token string) error {
	hash := maphash.String(tokenSeed, token)
	p.pages++
	p.idlePages++
	if p.lastKey != p.lastPageKey {
		p.idlePages, p.lastPageKey = 0, p.lastKey
	}
	switch {
	case p.tokens[hash]:
		return errCircle
	case p.pages >= maxPages:
		return errTooManyPages
	case p.idlePages >= maxIdlePages:
		return errIdlePages
	case p.idlePages > 1 && !backoff.Sleep(ctx, idlePagePause):
		return context.Cause(ctx)
	case p.tokens == nil:
		p.tokens = map[uint64]bool{}
	}
	p.tokens[hash] = true
	return nil
}

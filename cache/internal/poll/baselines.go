package poll

import (
	"bytes"
	"io"
	"net/http"
	"slices"

	"github.com/watchproxy/watchproxy/cache/internal/recent"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Question is what one consumer lists, and then watches.
type Question struct {
	Consumer string
	apipath.Collection
	Format         wire.Format
	Labels, Fields string
}

// baselineKey names a whole list by its version, or the pages so far of one by the token of the next.
type baselineKey struct {
	Question
	resourceVersion, next string
}

// Baselines remembers the lists that consumers were lately given. It is safe for concurrent use.
type Baselines struct {
	lists *recent.Map[baselineKey, []*wire.Object]
}

// NewBaselines remembers nothing yet.
func NewBaselines() *Baselines { return &Baselines{recent.NewMap[baselineKey, []*wire.Object]()} }

// Sweep forgets the lists that no watch has followed.
func (b *Baselines) Sweep() { b.lists.Sweep() }

// Get returns the whole list that had a version.
func (b *Baselines) Get(q Question, resourceVersion string) ([]*wire.Object, bool) {
	return b.lists.Get(baselineKey{Question: q, resourceVersion: resourceVersion})
}

// Forget drops the list that had a version.
func (b *Baselines) Forget(q Question, resourceVersion string) {
	b.lists.Remove(baselineKey{Question: q, resourceVersion: resourceVersion})
}

// Recorder returns the transport for a consumer's list, which keeps the answer for the watch that follows.
func (b *Baselines) Recorder(q Question, client *upstream.Client) http.RoundTripper {
	return recorder{b, q, client}
}

// keep makes a baseline only of a whole list: a server may page unasked.
func (b *Baselines) keep(q Question, token string, page *wire.List) {
	items := page.Items
	if token != "" {
		earlier, ok := b.lists.Get(baselineKey{Question: q, next: token})
		if !ok {
			return
		}
		items = slices.Concat(earlier, items)
	}
	key := baselineKey{Question: q, next: page.Continue}
	if page.Continue == "" {
		key.resourceVersion = page.ResourceVersion
	}
	b.lists.Put(key, items)
}

type recorder struct {
	baselines *Baselines
	question  Question
	client    *upstream.Client
}

func (r recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	// A server may ignore a limit, so clients take a list in one piece.
	request = request.Clone(request.Context())
	values := request.URL.Query()
	values.Del("limit")
	request.URL.RawQuery = values.Encode()
	request.Header.Del("Accept-Encoding")
	response, err := r.client.Transport.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	document, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(document))
	if list, err := r.client.Decode(document, response.Header); err == nil {
		r.baselines.keep(r.question, values.Get("continue"), list)
	}
	return response, nil
}

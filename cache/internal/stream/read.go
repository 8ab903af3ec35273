package stream

import (
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/query"
)

const (
	// A list of up to smallLimit objects costs the cluster little, whatever the collection's size.
	smallLimit = 10
	// A small read looks every loadPollInterval whether the stream that it waits for has passed largeLoad bytes, and then
	// goes to the cluster. It does so after loneTimeout at the latest. A crowd waits longer, and shares the load.
	loadPollInterval = 100 * time.Millisecond
	largeLoad        = 1 << 20
	loneTimeout      = 5 * time.Second
	crowdTimeout     = 30 * time.Second
)

// Read is a consumer's list or watch, of a stream that holds all that it asks for.
type Read struct {
	Namespace  string
	Namespaces *query.Namespaces
	*query.Options
	// Client is the same for the reads of one consumer on one connection.
	Client  string
	Arrived time.Time
	// Unchecked is the consumer, if it has yet to be allowed the read. Only its credential may then be used.
	Unchecked interface {
		http.RoundTripper
		Key() string
	}
}

func (r Read) hasSmallLimit() bool { return r.Limit > 0 && r.Limit <= smallLimit }

// filterFor leaves out a selector that the cluster has applied to the stream already.
func (c *Config) filterFor(r Read) *store.Filter {
	selector := r.Selector
	if selector.Same(&c.Client.Selector) {
		selector = query.Selector{}
	}
	f := store.NewFilter(r.Namespace, selector)
	f.Namespaces, f.Bookmarks = r.Namespaces, r.Bookmarks
	return f
}

// upstreamFilterFor picks what the cluster would have to send if the store did not answer a read.
func (c *Config) upstreamFilterFor(r Read) *store.Filter {
	f := c.filterFor(r)
	if r.Watch {
		f.Namespaces = nil // a Fetcher lists all namespaces
	}
	return f
}

// isSmall reports whether the cluster could answer a read much sooner than the stream can load.
func (c *Config) isSmall(r Read) bool {
	if c.Owner != nil && r.Namespace == c.Client.Namespace && r.Selector.Same(&c.Client.Selector) && !r.Resumes() {
		return false // it is loading just that
	}
	narrower := r.Namespace != c.Client.Namespace || r.Namespaces != nil && !r.Watch
	return narrower || !r.Selector.Same(&c.Client.Selector) || r.hasSmallLimit() || r.Resumes()
}

// hasWaitedEnough reports whether a small read should stop waiting for the stream to load.
func (r Read) hasWaitedEnough(v View, inCrowd bool) bool {
	waited := time.Since(r.Arrived)
	switch {
	case r.RequestTimeout > 0 && waited > r.RequestTimeout/2: // the cluster gets the other half
		return true
	case inCrowd:
		return waited >= crowdTimeout
	default:
		return v.loadIsLarge || waited >= loneTimeout
	}
}

package classify

import (
	"cmp"
	"net/http"
	"net/url"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Handler names the code that answers a request.
type Handler string

// The handlers. One that uses the cache still forwards a request that it can't answer with certainty.
const (
	// Forward passes a request to the cluster as it came.
	Forward Handler = "forward"
	// Document forwards a non-resource request through the shim.
	Document Handler = "document"
	// Write forwards a write, and looks out for a loop of them.
	Write Handler = "write"
	// Get answers a GET of one object from a Reader.
	Get Handler = "get"
	// List answers from a Reader.
	List Handler = "list"
	// PolledList is a List that needs no access check: it is forwarded, and kept for a watch to start from.
	PolledList Handler = "polled-list"
	// Watch follows a Reader's watch.
	Watch Handler = "watch"
	// RefuseSelectors refuses selectors that are too long.
	RefuseSelectors Handler = "refuse-selectors"
)

// Plan is what a request asks for, and who is to answer it.
type Plan struct {
	Handler Handler
	// Reason says why, for headers, logs and metrics. Nothing is decided by it.
	Reason source.Reason

	// Verb is the API's for a resource, and else the method in lower case.
	Verb       string
	IsResource bool
	Target     apipath.Target
	Values     url.Values
	// Options and Preference are set for a read that the cache may be asked about.
	Options    query.Options
	Preference wire.Preference
	// Drop is what the Accept header asked to be left out of the answer's objects.
	Drop wire.Drop
	// WebSocket is set for a watch over a WebSocket.
	WebSocket bool
	// Duplex is set when the body may be one side of a conversation, and so can't be read ahead.
	Duplex bool
	// IsLive is set for a GET or a list that costs the cluster a request only because it is no session read.
	IsLive bool
}

// ShowsObjects reports whether the answer is a resource's objects, as they are read.
func (p *Plan) ShowsObjects() bool {
	t := &p.Target
	isObject := t.Resource != "proxy" && (t.Subresource == "" || t.Subresource == "status")
	return p.IsResource && isObject && (p.IsRead() || p.Verb == "get")
}

// IsRead reports whether the request is a list or a watch.
func (p *Plan) IsRead() bool { return p.Verb == "list" || p.Verb == "watch" }

// Read returns what the request asks of a Reader.
func (p *Plan) Read(r *http.Request, caller read.Caller) read.Request {
	q := read.Request{
		Collection: p.Target.Collection, Options: p.Options, AuthorizedSelector: p.authorizedSelector(),
		Accept: cmp.Or(r.Header.Get("Accept"), p.Preference.Accept()), Preference: p.Preference, Caller: caller,
	}
	if p.Verb == "get" {
		q.Name = p.Target.Name
	}
	return q
}

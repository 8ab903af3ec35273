package classify

import (
	"net/url"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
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
	// SharedGet answers a GET of one object from a shared stream.
	SharedGet Handler = "shared-get"
	// SharedList answers from a shared stream.
	SharedList Handler = "shared-list"
	// PolledList forwards a list, and keeps the answer for a PolledWatch to start from.
	PolledList Handler = "polled-list"
	// SharedWatch follows a shared stream.
	SharedWatch Handler = "shared-watch"
	// DedicatedWatch keeps a watch of its own open upstream, on the consumer's credential.
	DedicatedWatch Handler = "dedicated-watch"
	// PolledWatch makes its events by listing at intervals.
	PolledWatch Handler = "polled-watch"
	// ForwardedWatch is Forward within the limits on open watches.
	ForwardedWatch Handler = "forwarded-watch"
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
}

// ShowsObjects reports whether the answer is a resource's objects, as they are read.
func (p *Plan) ShowsObjects() bool {
	t := &p.Target
	isObject := t.Resource != "proxy" && (t.Subresource == "" || t.Subresource == "status")
	return p.IsResource && isObject && (p.IsRead() || p.Verb == "get")
}

// IsRead reports whether the request is a list or a watch.
func (p *Plan) IsRead() bool { return p.Verb == "list" || p.Verb == "watch" }

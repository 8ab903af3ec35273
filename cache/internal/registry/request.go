package registry

import (
	"net/http"

	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Request is a consumer's list or watch.
type Request struct {
	apipath.Collection
	query.Options
	// Accept is the consumer's header, and Preference what it comes to.
	Accept     string
	Preference wire.Preference
	// Unshared is why the request must not use a shared stream, or "".
	Unshared source.Reason
	// Consumer carries the consumer's credential, and ConsumerKey tells it from others.
	Consumer    http.RoundTripper
	ConsumerKey string
	// Connection is the same for requests that share one.
	Connection string
}

// ConsumerClient asks the cluster what the consumer asked, as the consumer.
func ConsumerClient(server upstream.Server, r *Request) *upstream.Client {
	client := server.Client(r.Consumer, r.Collection, r.Accept)
	client.Query = r.Selector.Values()
	if r.IncludeObject != "" {
		client.Query.Set("includeObject", string(r.IncludeObject))
	}
	return client
}

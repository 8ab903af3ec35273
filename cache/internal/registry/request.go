package registry

import (
	"context"
	"net/http"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// Request is a consumer's list or watch.
type Request struct {
	apipath.Collection
	query.Options
	// Namespaces narrows what a stream gives to a cluster-wide request, which must then have no Limit and no Continue.
	// What comes from the cluster itself, such as a dedicated watch, is for the caller to narrow.
	Namespaces *query.Namespaces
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
	// Interrupt, which may be nil, ends the request even in the midst of a write. It is
	// called when the budget needs the memory that a slow consumer keeps from being freed.
	Interrupt func()
	// Admit, if set, waits for the consumer's turn at costly work, whose size in bytes is zero if it isn't known.
	// Its error is returned as it is. Release may be called more than once.
	Admit func(ctx context.Context, work status.Work, size int) (release func(), err error)
}

// AwaitTurn calls a request's Admit, if it has one.
func AwaitTurn(ctx context.Context, r *Request, work status.Work, size int) (release func(), err error) {
	if r.Admit == nil {
		return func() {}, nil
	}
	return r.Admit(ctx, work, size)
}

// ReadOf is what a stream needs to know of a request that has just arrived.
func ReadOf(r *Request) stream.Read {
	return stream.Read{
		Namespace: r.Namespace, Namespaces: r.Namespaces, Options: &r.Options,
		Client: r.ConsumerKey + r.Connection, Arrived: time.Now(),
	}
}

// WantsLessThan reports whether a request is for metadata alone, and the stream that was chosen for it has whole objects.
func WantsLessThan(s *stream.Stream, r *Request) bool {
	wantsWhole := r.Preference.Shape == wire.Full || r.Preference.Shape == wire.Table && r.IncludeObject == metav1.IncludeObject
	return !wantsWhole && s.HasWholeObjects()
}

// ConsumerClient asks the cluster what the consumer asked, as the consumer.
func ConsumerClient(server kube.Server, r *Request) *kube.CollectionClient {
	client := server.Client(r.Consumer, r.Collection, r.Accept)
	client.Selector, client.Query = r.Selector, url.Values{}
	if r.IncludeObject != "" {
		client.Query.Set("includeObject", string(r.IncludeObject))
	}
	return client
}

// Borrow returns a loan for what is being sent in answer to a request.
func Borrow(account *budget.Account, r *Request) *budget.Loan {
	return account.Lend(budget.Needed, func() {
		if r.Interrupt != nil {
			r.Interrupt()
		}
	})
}

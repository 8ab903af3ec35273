package registry

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Request is a consumer's list or watch.
type Request = read.Request

// ErrUnchecked is read.ErrUnchecked.
var ErrUnchecked = read.ErrUnchecked

// ReadOf is what a stream needs to know of a request that has just arrived.
func ReadOf(r *Request) stream.Read {
	arrived := stream.Read{
		Namespace: r.Namespace, Namespaces: r.Namespaces, Options: &r.Options,
		Client: r.Caller.Key() + r.Caller.Connection(), Arrived: time.Now(),
	}
	if r.Unchecked {
		arrived.Unchecked = r.Caller
	}
	return arrived
}

// WantsLessThan reports whether a request is for metadata alone, and the stream that was chosen for it has whole objects.
func WantsLessThan(s *stream.Stream, r *Request) bool {
	wantsWhole := r.Preference.Shape == wire.Full || r.Preference.Shape == wire.Table && r.IncludeObject == metav1.IncludeObject
	return !wantsWhole && s.HasWholeObjects()
}

// Borrow returns a loan for what is being sent in answer to a request.
func Borrow(account *budget.Account, r *Request) *budget.Loan {
	return account.Lend(budget.Needed, r.Caller.Interrupt)
}

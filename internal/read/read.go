// Package read is the one way to list and watch. The cache, the access checks, a view and the fleet are each
// a Reader, and all but the first wrap others.
//
// Every Reader keeps one contract, which package readtest checks:
//
//   - A list is whole, and a state that the cluster had. With no version it holds every write that finished before.
//   - A watch gives every change after its start, once and in order, or ends with an error.
//   - What can't be answered with that certainty is a source.Miss, for the cluster to answer. No failure becomes
//     an empty list or a delete.
package read

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Reader answers lists and watches. It is safe for concurrent use.
type Reader interface {
	// List returns a list, or one page of it. The page's memory, and its turn, are held until ctx ends.
	List(context.Context, Request) (*Page, error)
	Watcher
}

// Watcher is the half of a Reader that watches.
type Watcher interface {
	// Watch opens a watch, which lasts until ctx ends. The caller closes it.
	Watch(context.Context, Request) (Watch, error)
}

// Request is a list or a watch. A Reader that asks another for something else changes its own copy.
type Request struct {
	apipath.Collection
	query.Options
	// Name makes a list a GET of one object, which the Selector then pins.
	Name string
	// AuthorizedSelector is what the cluster's authorizers would see of the Selector.
	AuthorizedSelector query.Selector
	// Namespaces narrows what a stream gives to a cluster-wide request, which must then have no Limit and no Continue.
	// What comes from the cluster itself, such as a dedicated watch, is for the caller to narrow.
	Namespaces *query.Namespaces
	// Accept is the consumer's header, and Preference what it comes to.
	Accept     string
	Preference wire.Preference
	Caller     Caller
	// MayOwn lets a stream be filled on the Caller's credential, and serve nobody else.
	MayOwn bool
	// Unchecked is set while the cluster has yet to allow the read. It may then cause requests only on the Caller's
	// credential, whose success is that check. If they can't answer it, the error is ErrUnchecked.
	Unchecked bool
}

// ErrFellBehind goes with the 410 of a watch whose consumer was too slow.
var ErrFellBehind = errors.New("the consumer has fallen behind")

// ErrUnchecked asks for a read to be checked, and made again.
var ErrUnchecked = errors.New("the read needs an access check first")

// Client returns one that asks the cluster for what the request does, with the credential of a transport.
func (r *Request) Client(server kube.Server, as http.RoundTripper) *kube.CollectionClient {
	client := server.Client(as, r.Collection, r.Accept)
	client.Selector, client.Query = r.Selector, url.Values{}
	if r.IncludeObject != "" {
		client.Query.Set("includeObject", string(r.IncludeObject))
	}
	return client
}

// Page is a list, or one page of it.
type Page struct {
	wire.List
	Source   source.Source
	Reason   source.Reason
	Warnings []string
	// Arrived is when the newest of its facts reached the proxy.
	Arrived time.Time
}

// Watch is an open watch. One goroutine uses it, but any may ask for its Status.
type Watch interface {
	// Next waits for events, and adds them to the batch, which its caller resets once they are sent. It may also
	// return with none. An *apierrors.StatusError is for the consumer to be told, and io.EOF is a clean end.
	Next(context.Context, *wire.Batch) error
	// Bookmark returns what the consumer can resume from once it has been sent all events, which may be nil,
	// or the error that it must be told in place of a clean end.
	Bookmark() (*wire.Object, error)
	Status() Status
	Close()
}

// Status describes a watch.
type Status struct {
	Head
	// Source says where the events come from at present, and Reason why.
	Source source.Source
	Reason source.Reason
	// IsShareable is set if the watch is shared, or will be once a stream has caught up.
	IsShareable bool
	// LagEvents and Lag are how far the consumer is behind.
	LagEvents int
	Lag       time.Duration
}

// Head is what goes into a watch's headers. It never changes.
type Head struct {
	Encoding wire.Encoding
	Warnings []string
}

// Position is where a watch can go on in another Reader.
type Position struct {
	// At is nil while it can't.
	At       *kube.Position
	Encoding wire.Encoding
	// Type is that of the last object, or nil.
	Type *wire.Type
	// ListedAt is the version of the list that gave the consumer its initial state, if one did.
	ListedAt uint64
}

// Detour is a Miss that is to be forwarded on a transport of its own, in place of the caller's.
type Detour struct {
	source.Miss
	Transport http.RoundTripper
}

func (d Detour) Unwrap() error { return d.Miss }

// Ended returns a watch that is over before it began. The API server too says so in an event, and not in the status.
func Ended(status Status, err error) Watch { return ended{status, err} }

type ended struct {
	status Status
	err    error
}

func (e ended) Next(context.Context, *wire.Batch) error { return e.err }
func (ended) Bookmark() (*wire.Object, error)           { return nil, nil }
func (e ended) Status() Status                          { return e.status }
func (ended) Close()                                    {}

// Ending returns what a watch's consumer is to be told as it ends for a cause: a failure, or a bookmark, or neither.
// The batch is the one that Next was last given, and is left empty.
func Ending(w Watch, batch *wire.Batch, cause error) (*wire.Object, *apierrors.StatusError) {
	isCaughtUp := batch.Len() == 0 // or else a bookmark would pass over events that were read and never sent
	batch.Reset()
	bookmark, problem := w.Bookmark()
	failure, _ := errors.AsType[*apierrors.StatusError](errors.Join(cause, problem))
	if failure != nil || !isCaughtUp || errors.Is(cause, io.EOF) {
		return nil, failure
	}
	return bookmark, nil
}

// Last is Ending, as the events that are left in the batch.
func Last(w Watch, batch *wire.Batch, cause error, takesBookmarks bool) {
	switch bookmark, failure := Ending(w, batch, cause); {
	case failure != nil:
		batch.AddError(w.Status().Encoding, failure.ErrStatus)
	case bookmark != nil && takesBookmarks:
		batch.Add(watch.Bookmark, bookmark, time.Time{})
	}
}

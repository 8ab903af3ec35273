package read

import (
	"context"
	"net/http"

	"github.com/watchproxy/watchproxy/status"
)

// Caller is who asks. As a RoundTripper it sends requests with the caller's credential.
type Caller interface {
	http.RoundTripper
	// Charged wraps another transport, so that its requests count in the caller's memory as the caller's own do.
	Charged(http.RoundTripper) http.RoundTripper
	// Key is the same for the requests of one credential, and Connection for those that share one.
	Key() string
	Connection() string
	// End ends the request's context. Interrupt does so even in the midst of a write, when the budget
	// needs the memory that a slow consumer keeps from being freed.
	End(cause error)
	Interrupt()
	// AwaitTurn waits for the caller's turn at costly work, whose size in bytes is zero if it isn't known. If that is
	// not at once, it first calls queued, which may be nil. Release may be called more than once.
	AwaitTurn(ctx context.Context, work status.Work, size int, queued func()) (release func(), err error)
}

// Own carries the proxy's credential. It is no Caller, so that it can't take a consumer's place unseen.
type Own struct{ Transport http.RoundTripper }

// For returns a caller that is the given one in all but its credential.
func (o Own) For(c Caller) Caller { return standIn{c, c.Charged(o.Transport)} }

// Alone returns the proxy as a caller of its own, which waits for no turn.
func (o Own) Alone(end func(cause error)) Caller { return alone{o.Transport, end} }

type standIn struct {
	Caller
	own http.RoundTripper
}

func (s standIn) RoundTrip(r *http.Request) (*http.Response, error) {
	return s.own.RoundTrip(r)
}

type alone struct {
	http.RoundTripper
	end func(error)
}

func (alone) Key() string        { return "" }
func (alone) Connection() string { return "" }
func (a alone) End(cause error)  { a.end(cause) }
func (alone) Interrupt()         {}

func (alone) Charged(t http.RoundTripper) http.RoundTripper { return t }

func (alone) AwaitTurn(context.Context, status.Work, int, func()) (release func(), err error) {
	return func() {}, nil
}

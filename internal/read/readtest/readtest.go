// Package readtest drives a read.Reader as a handler does, and checks its contract. Only tests import it.
package readtest

import (
	"context"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

// Caller is a read.Caller whose turn has always come, unless it has an Admit.
type Caller struct {
	http.RoundTripper
	Name string
	// Admit, Ended and Interrupted may be nil.
	Admit       func(ctx context.Context, work status.Work, size int) (release func(), err error)
	Ended       func(cause error)
	Interrupted func()
}

// Charged implements read.Caller.
func (Caller) Charged(t http.RoundTripper) http.RoundTripper { return t }

// Key implements read.Caller.
func (c Caller) Key() string { return c.Name }

// Connection implements read.Caller.
func (Caller) Connection() string { return "" }

// End implements read.Caller.
func (c Caller) End(cause error) {
	if c.Ended != nil {
		c.Ended(cause)
	}
}

// Interrupt implements read.Caller.
func (c Caller) Interrupt() {
	if c.Interrupted != nil {
		c.Interrupted()
	}
}

// AwaitTurn implements read.Caller.
func (c Caller) AwaitTurn(ctx context.Context, work status.Work, size int, _ func()) (release func(), err error) {
	if c.Admit != nil {
		return c.Admit(ctx, work, size)
	}
	return func() {}, nil
}

// Watcher is an open watch, with its context and its batch.
type Watcher struct {
	read.Watch
	ctx   context.Context
	end   context.CancelCauseFunc
	batch wire.Batch
}

// Open opens a watch for a request whose Caller is a Caller, and lets the Reader end it.
func Open(ctx context.Context, reader read.Watcher, r read.Request) (*Watcher, error) {
	w := &Watcher{}
	w.ctx, w.end = context.WithCancelCause(ctx)
	caller := r.Caller.(Caller)
	caller.Ended = w.end
	r.Caller = caller
	var err error
	if w.Watch, err = reader.Watch(w.ctx, r); err != nil {
		w.end(nil)
		return nil, err
	}
	return w, nil
}

// Next waits for events. The caller resets the batch once it has dealt with them.
func (w *Watcher) Next() (*wire.Batch, error) {
	for {
		if err := w.Watch.Next(w.ctx, &w.batch); err != nil || w.batch.Len() > 0 {
			return &w.batch, err
		}
	}
}

// Last is what a consumer that takes bookmarks, or doesn't, is sent as the watch ends for a cause.
func (w *Watcher) Last(cause error, takesBookmarks bool) *wire.Batch {
	read.Last(w.Watch, &w.batch, cause, takesBookmarks)
	return &w.batch
}

// End ends the watch's context.
func (w *Watcher) End(cause error) { w.end(cause) }

// Source says where the events come from at present, and why.
func (w *Watcher) Source() (source.Source, source.Reason) {
	now := w.Status()
	return now.Source, now.Reason
}

// Close ends the watch's context too.
func (w *Watcher) Close() {
	w.Watch.Close()
	w.end(nil)
}

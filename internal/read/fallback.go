package read

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Shared is what many consumers read together.
type Shared interface {
	List(context.Context, Request) (*Page, error)
	// Reserve returns one watch's place. It starts nothing.
	Reserve(*Request, *Permission) Reservation
}

// Reservation is a watch's place in what is shared, which it keeps while it reads elsewhere.
type Reservation interface {
	// Open begins the watch. The error is a source.Miss if it has to begin elsewhere.
	Open(context.Context) (Part, error)
	// Join returns a part that goes on from a position, or nil if there is none yet. It waits for nothing, unless the
	// settings have changed. A source.Miss then says why the watch stays away, and has it take up the new settings.
	Join(context.Context, Position) (Part, error)
	// NoteExpired is told that the cluster has refused to watch from a version.
	NoteExpired(Expired)
	Close()
}

// Part is a watch that another can go on from. If its Next returns a source.Miss, that is to happen.
type Part interface {
	Watch
	Position() Position
}

// Direct watches on the caller's own credential.
type Direct interface {
	// Open begins a watch or, from a position that has an At, goes on with one. Why says what has kept it from being
	// shared, and is the error if the cluster refuses it: the consumer is then forwarded, to hear that for itself.
	Open(ctx context.Context, r *Request, from Position, why source.Miss) (Part, error)
}

// Expired is the cluster's own 410 for a watch from a version.
type Expired struct {
	Version uint64
	Err     error
}

func (e Expired) Error() string { return e.Err.Error() }
func (e Expired) Unwrap() error { return e.Err }

// Sharing is a watch that can be kept from what is shared. Any goroutine may call its methods.
type Sharing interface {
	// Unshare moves the watch to its caller's own credential, until Share. Changes that Next gave and that have
	// not been reset are dropped, and come again from there. Initial state that has begun is finished first.
	Unshare(source.Reason)
	// Share lets the watch go back, at its next event or bookmark.
	Share()
}

// Fallback returns the Reader whose watches are shared while they can be, and direct while they can't. It is the only
// place where a watch changes its source, and does so only at a position that the cluster has given:
//
//	shared --- a Miss, or Unshare ---> direct --- a stream covers the position ---> shared
//
// A list's Miss is left to the caller, who can forward the request byte for byte. The watches are Sharing.
func Fallback(shared Shared, direct Direct) Reader { return fallback{shared, direct} }

type fallback struct {
	Shared
	direct Direct
}

func (f fallback) Watch(ctx context.Context, r Request) (Watch, error) {
	w := &fallbackWatch{direct: f.direct, request: r}
	w.place = f.Reserve(&w.request, &w.permission)
	part, err := w.place.Open(ctx)
	miss, isMiss := errors.AsType[source.Miss](err)
	if isMiss {
		part, err = w.direct.Open(ctx, &w.request, Position{}, miss)
	}
	if err != nil {
		w.place.Close()
		return nil, err
	}
	w.head, w.request.Unchecked = part.Status().Head, false // no event is sent before it is checked
	w.current.Store(&current{part, miss})
	return w, nil
}

type fallbackWatch struct {
	direct     Direct
	request    Request
	permission Permission
	place      Reservation
	head       Head
	current    atomic.Pointer[current]
}

type current struct {
	Part
	// why is "" for a part that is shared.
	why source.Miss
}

func (w *fallbackWatch) Next(ctx context.Context, batch *wire.Batch) error {
	now := w.current.Load()
	if now.why != "" && batch.Len() == 0 {
		if moved, err := w.rejoin(ctx, now); moved || err != nil {
			return err
		}
	}
	if err := now.Next(ctx, batch); err != nil {
		return w.handle(ctx, now, err)
	}
	return nil
}

func (w *fallbackWatch) rejoin(ctx context.Context, now *current) (moved bool, err error) {
	at := now.Position()
	if at.At == nil {
		return false, nil
	}
	part, err := w.place.Join(ctx, at)
	if miss, ok := errors.AsType[source.Miss](err); ok {
		return true, w.leave(ctx, now, at, miss)
	}
	if part != nil {
		w.move(now, part, "")
	}
	return part != nil, err
}

// handle returns nil if the watch goes on after an error.
func (w *fallbackWatch) handle(ctx context.Context, now *current, err error) error {
	if expired, ok := errors.AsType[Expired](err); ok {
		w.place.NoteExpired(expired)
	}
	if miss, ok := errors.AsType[source.Miss](err); ok && now.why == "" {
		return w.leave(ctx, now, now.Position(), miss)
	}
	return err
}

func (w *fallbackWatch) leave(ctx context.Context, now *current, at Position, why source.Miss) error {
	part, err := w.direct.Open(ctx, &w.request, at, why)
	if err == nil {
		w.move(now, part, why)
	}
	return err
}

func (w *fallbackWatch) move(from *current, to Part, why source.Miss) {
	w.current.Store(&current{to, why})
	from.Close()
}

func (w *fallbackWatch) Bookmark() (*wire.Object, error) { return w.current.Load().Bookmark() }

func (w *fallbackWatch) Status() Status {
	now := w.current.Load()
	if now.why != "" {
		return Status{Head: w.head, Source: source.Dedicated, Reason: source.Reason(now.why), IsShareable: now.why.IsBrief()}
	}
	status := now.Status()
	status.Head, status.IsShareable = w.head, true
	return status
}

func (w *fallbackWatch) Unshare(why source.Reason) { w.permission.set(why) }
func (w *fallbackWatch) Share()                    { w.permission.set("") }

func (w *fallbackWatch) Close() {
	w.current.Load().Close()
	w.place.Close()
}

package watcher

import (
	"context"
	"errors"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
)

// rechoosePause spaces out a dedicated watch's attempts to find a stream.
const rechoosePause = 2 * time.Second

// holder keeps the stream that a watcher reads, or hopes to.
type holder struct {
	streams *registry.Registry
	// stream is nil if none could be had.
	stream *stream.Stream
	// rechoose is when another may be looked for.
	rechoose time.Time
	// unshareable is why no stream will ever serve the request, or "".
	unshareable source.Reason
	// listedAt is the version of a list that gave the consumer its initial state, if one did.
	listedAt uint64
}

// chooseLoaded holds the stream that suits the request now, in place of any other, and waits for it to load.
func (h *holder) chooseLoaded(ctx context.Context, r *registry.Request) error {
	return h.replace(h.streams.HoldLoaded(ctx, r))
}

// refresh looks for another stream if the one that is held is no use, and it is time to.
func (h *holder) refresh(ctx context.Context, r *registry.Request) {
	if (h.stream == nil || !h.stream.View().Live()) && !time.Now().Before(h.rechoose) {
		_ = h.replace(h.streams.Hold(ctx, r)) // without a stream the watch stays dedicated
	}
}

func (h *holder) replace(s *stream.Stream, err error) error {
	h.release()
	h.stream, h.rechoose = s, time.Now().Add(rechoosePause)
	h.noteMiss(err)
	return err
}

func (h *holder) noteMiss(err error) {
	if miss, _ := errors.AsType[source.Miss](err); miss.IsPermanent() {
		h.unshareable = source.Reason(miss)
	}
}

// filter picks the request's events out of a view of the stream.
func (h *holder) filter(ctx context.Context, v stream.View, r *registry.Request) (*store.Filter, error) {
	f, err := h.stream.Filter(ctx, v, registry.ReadOf(r))
	h.noteMiss(err)
	f.Connection, f.ListedAt = r.Caller.Connection(), h.listedAt
	return f, err
}

func (h *holder) NoteExpired(expired read.Expired) {
	if h.stream != nil {
		h.stream.NoteExpired(expired.Version, expired.Err)
	}
}

func (h *holder) release() {
	if h.stream != nil {
		h.stream.Release()
		h.stream = nil
	}
}

// Package watcher is one consumer's watch.
//
// A watcher gives every change after its start, once and in version order, or ends with an error. It takes them
// from one feed after another: initial state, a stream's log, a dedicated watch on the consumer's own credential,
// or polling. It changes feeds only at a position that the cluster has given, so its consumer notices nothing.
package watcher

import (
	"context"
	"errors"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Watcher is one consumer's watch. One goroutine reads it, and any may call Source, Lag, Unshare and Share.
type Watcher struct {
	Encoding wire.Encoding
	Warnings []string

	ctx    context.Context
	end    context.CancelCauseFunc
	router *router
	feed   feed
	batch  wire.Batch
	// forgetStore undoes rememberStore.
	forgetStore func() bool
}

// Open begins a watch, which lasts until ctx ends. The error is a source.Miss, or what kept the cluster from answering.
func Open(ctx context.Context, config *Config, r *registry.Request) (*Watcher, error) {
	ctx, end := context.WithCancelCause(ctx)
	rt := &router{Config: config, request: r, permission: newPermission(ctx)}
	rt.holder = holder{streams: config.Streams, unshareable: r.Unshared}
	opened, err := opener{rt, registry.ReadOf(r)}.open(ctx)
	if err != nil {
		rt.release()
		rt.permission.close()
		end(nil)
		return nil, err
	}
	return &Watcher{
		Encoding: opened.encoding, Warnings: opened.warnings, ctx: ctx, end: end, router: rt, feed: opened.feed,
		forgetStore: func() bool { return false },
	}, nil
}

// Next waits for events. The caller resets the batch once it has sent them.
func (w *Watcher) Next() (*wire.Batch, error) {
	if cursor, ok := w.feed.(*cursorFeed); ok && w.batch.Len() > 0 && cursor.permission.Err() != nil {
		cursor.cursor.Unread()
		w.batch.Reset()
	}
	for w.batch.Len() == 0 {
		next, err := w.feed.read(w.ctx, &w.batch)
		if err != nil {
			return nil, err
		}
		if next != nil {
			w.rememberStore()
			w.feed.close()
			w.feed = next
		}
	}
	if w.batch.Shared { // what came on a consumer's own credential is never kept
		w.batch.Blocks = w.router.Blocks
	}
	return &w.batch, nil
}

// rememberStore is for a watcher that leaves a store. Its consumer still holds what that store gave,
// and so must list again if the cluster contradicts it later, as after a restore.
func (w *Watcher) rememberStore() {
	if left, ok := w.feed.(*cursorFeed); ok {
		trust := left.trust
		w.forgetStore()
		w.forgetStore = context.AfterFunc(trust, func() { w.end(context.Cause(trust)) })
	}
}

// Last returns what the consumer is to be sent when the watch ends for the given cause, which may be
// nothing: an ERROR for an *apierrors.StatusError, and otherwise a bookmark if it takes them.
func (w *Watcher) Last(cause error) *wire.Batch {
	// A bookmark would pass over events that were read and never sent.
	caughtUp := w.batch.Len() == 0
	w.batch.Reset()
	bookmark, problem := w.feed.finalBookmark()
	if status, ok := errors.AsType[*apierrors.StatusError](errors.Join(cause, problem)); ok {
		w.batch.AddError(w.Encoding, status.ErrStatus)
	} else if bookmark != nil && caughtUp && w.router.request.Bookmarks && !errors.Is(cause, io.EOF) {
		w.batch.Add(watch.Bookmark, bookmark, time.Time{})
	}
	return &w.batch
}

// Unshare moves the watcher to its consumer's own credential, until Share. Changes that Next gave and
// that have not been reset are dropped, and come again from there. Initial state that has begun is finished first.
func (w *Watcher) Unshare(why source.Reason) { w.router.permission.withdraw(why) }

// Share lets the watcher go back to a shared stream, at its next event or bookmark.
func (w *Watcher) Share() { w.router.permission.restore() }

// Close frees what the watcher holds.
func (w *Watcher) Close() {
	w.feed.close()
	w.batch.Reset()
	w.router.release()
	w.router.permission.close()
	w.forgetStore()
	w.end(nil)
}

// Source says where the events come from at present, and why.
func (w *Watcher) Source() (source.Source, source.Reason) {
	now := w.router.standing.Load()
	if now.reason == source.Shared || now.reason == source.OldData {
		return source.Cache, now.reason
	}
	return source.Dedicated, now.reason
}

// Lag is how far the consumer is behind its stream.
func (w *Watcher) Lag() (events int, age time.Duration) {
	if cursor := w.router.standing.Load().cursor; cursor != nil {
		return cursor.Lag()
	}
	return 0, 0
}

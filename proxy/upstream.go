package proxy

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
)

const (
	// upstreamBytes is a request to the cluster: its goroutine, its state, and the buffer that its answer is read into.
	upstreamBytes = 40 << 10
	// An answer that is read in pieces of up to freePieceBytes needs no more. A larger piece is held about pieceCopies
	// times over, and a gzipped one grows by about gzipRatio first.
	freePieceBytes, pieceCopies, gzipRatio = 32 << 10, 3, 5
	// pieceStep spares the pool a call for each read, and maxPieceBytes is enough for the largest object in etcd.
	pieceStep, maxPieceBytes = 256 << 10, 5 << 20
)

// holdUpstream charges for a request to the cluster, and for all that the cluster may send before it is read.
// That is much if there is room to spare, and otherwise little. Without room for even that, it ends the request.
func (c *charge) holdUpstream(ctx context.Context, isLasting bool) (_ context.Context, release func(), err error) {
	memory := c.x.common.memory
	spare := memory.Brief
	if isLasting {
		spare = memory.Lasting
	}
	window, size := spare.NewHold(), int64(upstreamBytes)
	if !window.Take(kube.StreamWindow) {
		ctx, size = kube.WithNarrowWindow(ctx), size+kube.NarrowWindow
	}
	if !c.open.Take(size) {
		window.Close()
		return nil, nil, c.giveUp()
	}
	return ctx, sync.OnceFunc(func() {
		window.Close()
		c.open.Free(size)
	}), nil
}

// send makes a request on the consumer's behalf, which is charged until its answer is closed.
func (c *charge) send(through http.RoundTripper, out *http.Request) (*http.Response, error) {
	// A stream that the consumer owns outlives the request, and is counted in the cache.
	if out.Context().Value(exchangeKey{}) != c.x || c.x.ctx.Err() != nil {
		return through.RoundTrip(out)
	}
	ctx, release, err := c.holdUpstream(out.Context(), out.URL.Query().Has("watch"))
	if err != nil {
		if out.Body != nil {
			_ = out.Body.Close()
		}
		return nil, err
	}
	response, err := through.RoundTrip(out.WithContext(ctx))
	if err != nil {
		release()
		return nil, err
	}
	if c.isWatch.Load() {
		c.meterPieces(ctx, response, 0)
	}
	response.Body = releasing{response.Body, release}
	return response, nil
}

// charged sends a consumer's requests with another credential.
type charged struct {
	charge  *charge
	through http.RoundTripper
}

func (c charged) RoundTrip(r *http.Request) (*http.Response, error) {
	return c.charge.send(c.through, r)
}

type releasing struct {
	io.ReadCloser
	release func()
}

func (r releasing) Close() error {
	defer r.release()
	return r.ReadCloser.Close()
}

// meterPieces is for an answer whose objects are each read whole before they are sent on.
// Reading it takes a fixed size of memory too.
func (c *charge) meterPieces(ctx context.Context, response *http.Response, fixed int64) {
	body := &meteredBody{ReadCloser: response.Body, ctx: ctx, charge: c, weight: pieceCopies, fixed: fixed, needed: fixed}
	body.hold = c.holdWork()
	if response.Header.Get("Content-Encoding") == "gzip" {
		body.weight *= gzipRatio
	}
	response.Body = body
}

// meteredBody waits for memory as a large piece comes in. Until there is some, the rest stays with the cluster.
type meteredBody struct {
	io.ReadCloser
	ctx           context.Context
	charge        *charge
	hold          *fair.Hold
	weight, fixed int64

	// needed is for what has been read since the charge's progress was this, and held is what the hold has.
	progress     uint32
	needed, held int64
}

func (b *meteredBody) Read(p []byte) (int, error) {
	if now := b.charge.progress.Load(); now != b.progress {
		if b.held > 0 && b.charge.isWatch.Load() { // a list keeps its buffers for the next piece
			b.hold.Close()
			b.held = 0
		}
		b.progress, b.needed = now, b.fixed
	}
	for b.needed > pieceCopies*freePieceBytes+b.held && b.held < b.fixed+maxPieceBytes {
		if err := b.hold.Await(b.ctx, pieceStep); err != nil {
			return 0, cmp.Or(context.Cause(b.ctx), err)
		}
		b.held += pieceStep
	}
	n, err := b.ReadCloser.Read(p[:min(len(p), 2*freePieceBytes)])
	b.needed += b.weight * int64(n)
	return n, err
}

func (b *meteredBody) Close() error {
	defer b.hold.Close()
	return b.ReadCloser.Close()
}

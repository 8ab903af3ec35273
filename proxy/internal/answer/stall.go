package answer

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// stallLooks is how many looks in a row must find the same write under way.
const stallLooks = 4

// stallGuard gives up on a consumer that stops reading. It stands in for a write deadline,
// which would cost each event a timer, and on HTTP/2 a message to the connection's goroutine.
type stallGuard struct {
	writer  http.ResponseWriter
	timeout time.Duration
	// steps is odd while a write is under way.
	steps atomic.Uint64
	// began is when the last write did, as the time since created.
	began   atomic.Int64
	created time.Time

	// mu keeps the timer off a writer whose request is over.
	mu            sync.Mutex
	timer         *time.Timer
	seen          uint64
	looks         int
	over, stalled bool
}

func (g *stallGuard) beginWrite() {
	g.began.Store(int64(time.Since(g.created)))
	first := g.steps.Add(1) == 1
	if first {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.timer = time.AfterFunc(g.timeout/stallLooks, g.look)
	}
}

func (g *stallGuard) endWrite() { g.steps.Add(1) }

func (g *stallGuard) blockedFor() time.Duration {
	if g.steps.Load()%2 == 0 {
		return 0
	}
	return time.Since(g.created) - time.Duration(g.began.Load())
}

func (g *stallGuard) look() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.over {
		return
	}
	steps := g.steps.Load()
	if steps == g.seen && steps%2 == 1 {
		g.looks++
	} else {
		g.seen, g.looks = steps, 0
	}
	if g.looks == stallLooks {
		g.stalled = true
		_ = http.NewResponseController(g.writer).SetWriteDeadline(time.Unix(1, 0)) // the blocked write reports it
		return
	}
	g.timer.Reset(g.timeout / stallLooks)
}

func (g *stallGuard) endBy(deadline time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.over {
		_ = http.NewResponseController(g.writer).SetWriteDeadline(deadline) // the write reports it
	}
}

func (g *stallGuard) endReads() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.over {
		_ = http.NewResponseController(g.writer).SetReadDeadline(time.Unix(1, 0)) // the read reports it
	}
}

func (g *stallGuard) hasStalled() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stalled
}

func (g *stallGuard) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.over = true
	if g.timer != nil {
		g.timer.Stop()
	}
}

package wire

import (
	"bytes"
	"io"
	"slices"
	"weak"
)

// largeBody is the size from which a copy for each consumer costs more than a write of its own.
const largeBody = 32 << 10

// gatherer copies small objects into one write, and writes large ones from the bytes that all consumers share.
type gatherer struct {
	to     io.Writer
	buffer []byte
	// limit is the size at which the buffer is written.
	limit int
	// unbuffered has every object written as a large one is.
	unbuffered bool
	written    int64
	err        error
}

// add takes the buffer with an object's start appended, and the rest of the object.
func (g *gatherer) add(start, body []byte, tail string) {
	g.buffer = start
	if len(body) < largeBody && !g.unbuffered {
		g.buffer = append(g.buffer, body...)
	} else {
		g.flush()
		g.write(body)
	}
	g.buffer = append(g.buffer, tail...)
	if len(g.buffer) >= g.limit {
		g.flush()
	}
}

func (g *gatherer) flush() {
	g.write(g.buffer)
	g.buffer = g.buffer[:0]
}

func (g *gatherer) write(p []byte) {
	if g.err == nil && len(p) > 0 {
		var n int
		n, g.err = g.to.Write(p)
		g.written += int64(n)
	}
}

// wholeEvent is an event in one piece.
type wholeEvent struct{ bytes []byte }

// shareMessage joins the parts of an event, once for all who keep the result alive at the same time.
// A WebSocket message can't be written in parts: some clients take each fragment for a message.
func (o *Object) shareMessage(start, body []byte, tail string) *wholeEvent {
	for {
		last := o.message.Load()
		if last != nil {
			if shared := last.Value(); shared != nil && bytes.HasPrefix(shared.bytes, start) {
				return shared
			}
		}
		joined := &wholeEvent{slices.Concat(start, body, []byte(tail))}
		if o.message.CompareAndSwap(last, new(weak.Make(joined))) {
			return joined
		}
	}
}

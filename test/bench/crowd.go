package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// format is an encoding of watch events.
type format struct {
	accept string
	// next returns one event's bytes, which are valid until the next call.
	next func(*bufio.Reader) ([]byte, error)
}

var (
	jsonFormat     = format{"application/json", func(r *bufio.Reader) ([]byte, error) { return r.ReadSlice('\n') }}
	protobufFormat = format{"application/vnd.kubernetes.protobuf", nextFrame}
)

func nextFrame(r *bufio.Reader) ([]byte, error) {
	const prefix = 4
	length, err := r.Peek(prefix)
	if err != nil {
		return nil, err
	}
	frame, err := r.Peek(prefix + int(binary.BigEndian.Uint32(length)))
	if err != nil {
		return nil, err
	}
	_, err = r.Discard(len(frame))
	return frame[prefix:], err
}

// watchers describes a crowd. They use net/http, so servers see the flow control of real clients.
type watchers struct {
	count, perConnection int
	protocol             bed.Protocol
	format               format
	// path returns the watch of one of them.
	path func(i int) string
}

// timedWatchers is how many of a crowd look into their events. The rest only count them.
const timedWatchers = 50

// crowd is a set of open watches.
type crowd struct {
	delivered, dropped atomic.Int64

	mu     sync.Mutex
	delays []time.Duration
}

// gather opens the watches, which last until the bench's part ends.
func (b *bench) gather(s *server, w watchers) *crowd {
	ctx := b.t.Context()
	c := &crowd{}
	var readers sync.WaitGroup
	clients := make([]*bed.Client, (w.count+w.perConnection-1)/w.perConnection)
	for i := range clients {
		clients[i] = b.client(s).Over(w.protocol).With("Accept", w.format.accept)
	}
	b.t.Cleanup(readers.Wait)

	// One worker opens all of a connection's watches, so that they don't race to dial.
	b.parallel(len(clients), 64, func(connection int) error {
		for i := connection; i < w.count; i += len(clients) {
			response, err := openCached(ctx, clients[connection], w.path(i))
			if err != nil {
				return err
			}
			readers.Go(func() {
				defer response.Body.Close()
				c.read(ctx, bufio.NewReaderSize(response.Body, 32<<10), w.format, i%max(1, w.count/timedWatchers) == 0)
			})
		}
		return nil
	})
	return c
}

func (c *crowd) read(ctx context.Context, reader *bufio.Reader, f format, timed bool) {
	for {
		event, err := f.next(reader)
		if err != nil {
			if ctx.Err() == nil {
				c.dropped.Add(1)
			}
			return
		}
		if timed {
			if delay, stamped := ageOf(event); stamped {
				c.mu.Lock()
				c.delays = append(c.delays, delay)
				c.mu.Unlock()
			}
		}
		c.delivered.Add(1)
	}
}

// takeDelays returns the delays since the last call.
func (c *crowd) takeDelays() []time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	delays := c.delays
	c.delays = nil
	return delays
}

// await waits for that many events in all. It gives up after the limit, or once watchers
// have been dropped and nothing more arrives, and reports whether all came.
func (c *crowd) await(ctx context.Context, events int64, limit time.Duration) bool {
	start, progress := time.Now(), time.Now()
	for seen := c.delivered.Load(); seen < events; {
		if !bed.Sleep(ctx, 10*time.Millisecond) || time.Since(start) > limit || c.dropped.Load() > 0 && time.Since(progress) > time.Second {
			return false
		}
		if now := c.delivered.Load(); now > seen {
			seen, progress = now, time.Now()
		}
	}
	return true
}

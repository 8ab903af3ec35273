package kube

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// successor opens a watch at the cluster's current version, beside one that is about to end.
// Its owner calls either await or close, and both wait for its goroutine.
type successor struct {
	plan   plan
	cancel context.CancelFunc
	probed atomic.Pointer[start]
	done   chan struct{}

	// The rest may be read once done is closed.
	feed     *Feed
	err      error
	panicked any
}

// start is where a successor begins.
type start struct {
	// version is zero if the cluster gave none that could follow the position.
	version uint64
	known   time.Time
	// unknowable is set if it never will: the client may not list, or versions aren't numbers.
	unknowable bool
}

func startSuccessor(ctx context.Context, c *CollectionClient, p plan, wait time.Duration, least uint64) *successor {
	ctx, cancel := context.WithCancel(ctx)
	s := &successor{plan: p, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		defer func() { s.panicked = recover() }()
		if backoff.Sleep(ctx, wait) {
			s.open(ctx, c, least)
		}
	}()
	return s
}

func (s *successor) open(ctx context.Context, c *CollectionClient, least uint64) {
	answer, err := c.CurrentVersion(ctx)
	version := wire.ParseVersion(answer)
	if version == 0 || least == 0 || version < least {
		s.probed.Store(&start{unknowable: (version == 0 || least == 0) && (err == nil || !IsTransient(err))})
		return
	}
	s.probed.Store(&start{version: version, known: time.Now()})
	s.feed, s.err = c.watchBy(ctx, At(answer), s.plan)
}

// start reports false until the cluster has been asked for its version.
func (s *successor) start() (start, bool) {
	if probed := s.probed.Load(); probed != nil {
		return *probed, true
	}
	return start{}, false
}

// isOpenBefore reports whether the successor has been accepted, from a version before the given one.
func (s *successor) isOpenBefore(version uint64) bool {
	select {
	case <-s.done:
		return s.feed != nil && s.probed.Load().version < version
	default:
		return false
	}
}

// await hands over the feed of a successor that has a start.
func (s *successor) await() (*Feed, error) {
	s.wait()
	if s.err != nil {
		s.cancel()
		return nil, s.err
	}
	s.feed.body = cancelOnClose{s.feed.body, s.cancel}
	return s.feed, nil
}

func (s *successor) close() {
	s.cancel()
	s.wait()
	if s.feed != nil {
		s.feed.Close()
	}
}

// wait moves a panic to the owner's goroutine, where it ends only one stream or request.
func (s *successor) wait() {
	<-s.done
	if s.panicked != nil {
		panic(s.panicked)
	}
}

type cancelOnClose struct {
	io.Closer
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.Closer.Close()
}

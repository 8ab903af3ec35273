package bed

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// T is the part of testing.TB that the bed uses.
type T interface {
	Helper()
	Context() context.Context
	Cleanup(func())
	TempDir() string
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
}

// Main runs the body of a plain program, cleans up, and returns the exit code.
// SIGINT, SIGTERM and SIGHUP cancel the T's context; what fails after that isn't reported.
func Main(body func(T)) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if !runScope(ctx, body) {
		return 1
	}
	return 0
}

// Scope runs one part of a plain program, and stops what that part started. It reports whether the part succeeded.
func Scope(t T, body func(T)) bool { return runScope(t.Context(), body) }

func runScope(parent context.Context, body func(T)) bool {
	s := newScope(parent)
	exitable(func() { body(s) })
	s.close()
	return !s.Failed()
}

// exitable runs a function that may end in Fatalf.
func exitable(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

// scope is a T outside a test.
type scope struct {
	parent, ctx context.Context
	cancel      context.CancelFunc
	failed      atomic.Bool

	mu       sync.Mutex
	cleanups []func()
}

func newScope(parent context.Context) *scope {
	s := &scope{parent: parent}
	s.ctx, s.cancel = context.WithCancel(parent)
	return s
}

func (s *scope) Helper()                  {}
func (s *scope) Context() context.Context { return s.ctx }
func (s *scope) Failed() bool             { return s.failed.Load() }

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	if s.parent.Err() == nil {
		s.failed.Store(true)
		s.Logf("error: "+format, args...)
	}
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	s.cancel()
	runtime.Goexit()
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "watchproxy-")
	Check(s, err)
	s.Cleanup(func() { Check(s, os.RemoveAll(dir)) })
	return dir
}

func (s *scope) close() {
	s.cancel()
	for f := s.lastCleanup(); f != nil; f = s.lastCleanup() {
		exitable(f)
	}
}

func (s *scope) lastCleanup() (f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.cleanups) - 1; last >= 0 {
		f, s.cleanups = s.cleanups[last], s.cleanups[:last]
	}
	return f
}

// Check fails t if there is an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Patience bounds every wait. It is long because it only matters when a test fails, and machines can be busy.
const Patience = time.Minute

// Eventually calls check until it returns nil. After Patience, it fails t with the last error.
func Eventually(t T, check func() error) {
	t.Helper()
	Within(t, Patience, check)
}

// Within is Eventually with a time limit of its own.
func Within(t T, limit time.Duration, check func() error) {
	t.Helper()
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > limit || !Sleep(t.Context(), pause) {
			t.Fatalf("after %v: %v", time.Since(start).Round(time.Millisecond), err)
		}
	}
}

// WaitFor is Eventually for a value: it waits until get returns want.
func WaitFor[V comparable](t T, what string, want V, get func() V) {
	t.Helper()
	Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s: got %v, want %v", what, got, want)
		}
		return nil
	})
}

// Sleep waits, and reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}

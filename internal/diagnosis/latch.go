package diagnosis

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// Latch logs a lasting fault when it starts, changes kind and ends, however often it is
// reported in between. It is safe for concurrent use.
type Latch struct {
	log     zerolog.Logger
	current atomic.Pointer[Fault]

	mu       sync.Mutex
	started  time.Time
	last     *Fault
	lastTime time.Time
}

// NewLatch returns a latch with no fault.
func NewLatch(log zerolog.Logger) *Latch { return &Latch{log: log} }

// Fail records that the fault holds now.
func (l *Latch) Fail(f *Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last, l.lastTime = f, time.Now()
	message := "fault changed"
	switch before := l.current.Swap(f); {
	case before == nil:
		l.started, message = l.lastTime, "fault started"
	case before.Kind == f.Kind:
		return
	}
	event := l.log.Warn().Str("kind", string(f.Kind)).Err(f)
	if f.Manifest != "" {
		event = event.Str("manifest", f.Manifest)
	}
	event.Msg(message)
}

// Heal records that no fault holds. It takes no lock when none did.
func (l *Latch) Heal() {
	if l.current.Load() == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.current.Swap(nil); f != nil {
		lasted := time.Since(l.started).Round(time.Millisecond)
		l.log.Info().Str("kind", string(f.Kind)).Stringer("lasted", lasted).Msg("fault ended")
	}
}

// Current returns the fault that holds, or nil.
func (l *Latch) Current() *Fault { return l.current.Load() }

// Last returns the latest fault, healed or not, and when it was last reported.
func (l *Latch) Last() (*Fault, time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last, l.lastTime
}

package read

import (
	"errors"
	"sync"

	"github.com/watchproxy/watchproxy/internal/source"
)

// ErrUnshared interrupts the reading of a stream when the Permission is withdrawn.
var ErrUnshared = errors.New("the watch may no longer read a shared stream")

// Interrupter is a read that another goroutine can end, without blocking.
type Interrupter interface{ Interrupt(cause error) }

// Permission says whether a watch may read shared streams. The zero value allows it, and any goroutine may change it.
type Permission struct {
	mu        sync.Mutex
	withdrawn source.Reason
	reading   Interrupter
}

// Withdrawn returns why the watch may not, or "".
func (p *Permission) Withdrawn() source.Reason {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.withdrawn
}

// Guard has a read interrupted once the permission is withdrawn. It takes the place of the one before.
func (p *Permission) Guard(reading Interrupter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reading = reading
	p.enforceLocked()
}

func (p *Permission) set(withdrawn source.Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.withdrawn = withdrawn
	p.enforceLocked()
}

func (p *Permission) enforceLocked() {
	if p.withdrawn != "" && p.reading != nil {
		p.reading.Interrupt(ErrUnshared)
	}
}

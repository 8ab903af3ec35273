package store

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Loan is told how much memory a snapshot alone keeps from being freed.
type Loan interface{ Resize(size int64) }

// recountBytes is how much the history may drop before the pins are charged for it.
const recountBytes = 256 << 10

// pins are the snapshots that are being held. A snapshot costs nothing while the store or its history has its
// objects. After that it may be all that keeps them, so it is charged for what has been dropped since it was taken,
// up to its own size. Where snapshots could share an object, only the newest is charged.
type pins struct {
	mu sync.Mutex
	// all are in the order of their snapshots' marks.
	all []*pin
	// dropped is the bytes that the store has let go of, and counted what that was at the last recount.
	dropped, counted int64
}

type pin struct {
	// mark is the bytes that the history had taken in when the snapshot was taken.
	mark, size, charged int64
	loan                Loan
}

// Hold counts the snapshot's memory in a loan, until release is called.
func (s *Snapshot) Hold(loan Loan) (release func()) {
	p, held := s.pins, &pin{mark: s.mark, size: s.size, loan: loan}
	p.mu.Lock()
	defer p.mu.Unlock()
	at, _ := slices.BinarySearchFunc(p.all, held.mark+1, func(each *pin, mark int64) int { return cmp.Compare(each.mark, mark) })
	p.all = slices.Insert(p.all, at, held)
	if p.dropped > held.mark {
		p.recountLocked()
	}
	return func() { p.release(held) }
}

func (p *pins) release(held *pin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.all = slices.DeleteFunc(p.all, func(each *pin) bool { return each == held })
	if held.charged > 0 {
		held.charged = 0
		held.loan.Resize(0)
		p.recountLocked()
	}
}

func (p *pins) noteDropped(size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropped += size
	if p.dropped-p.counted >= recountBytes {
		p.recountLocked()
	}
}

func (p *pins) recountLocked() {
	p.counted = p.dropped
	var toNewer int64
	for _, each := range slices.Backward(p.all) {
		charge := max(0, min(each.size, p.dropped-each.mark-toNewer))
		toNewer += charge
		if charge != each.charged {
			each.charged = charge
			each.loan.Resize(charge)
		}
	}
}

// NewSnapshot makes a snapshot of a list that no store holds. Whoever holds it is charged for all of it.
func NewSnapshot(list *wire.List) *Snapshot {
	s := &Snapshot{
		Type: list.Type, Version: wire.ParseVersion(list.ResourceVersion), Arrived: time.Now(), Objects: list.Items,
	}
	for _, o := range s.Objects {
		s.size += o.Size()
	}
	s.pins = &pins{dropped: s.size}
	return s
}

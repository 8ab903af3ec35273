package budget

import (
	"time"

	"github.com/watchproxy/watchproxy/internal/backoff"
)

const (
	// FirstOversizePause is when a load that didn't fit is tried again, in case it has shrunk. It doubles each time.
	FirstOversizePause, maxOversizePause = 2 * time.Minute, 32 * time.Minute
	maxOversizes                         = 1024
)

// oversize is a load that didn't fit.
type oversize struct {
	size  int64
	pause time.Duration
	noted time.Time
}

// NoteOversize remembers that a load, which has at least this size, didn't fit.
func (a *Account) NoteOversize(name string, size int64) {
	last, _ := a.oversizes.Get(name)
	pause := backoff.Double(last.pause, FirstOversizePause, maxOversizePause)
	a.oversizes.Add(name, oversize{max(last.size, size), pause, time.Now()})
}

// MayLoad reports whether a load is worth a try: it has not failed to fit, has room now, or has waited its time.
func (a *Account) MayLoad(name string) bool {
	last, failed := a.oversizes.Get(name)
	return !failed || a.hasRoomFor(last) || time.Since(last.noted) >= last.pause
}

// hasRoomFor allows for a list that gave up midway being larger than the part that came.
func (a *Account) hasRoomFor(m oversize) bool {
	return max(a.budget.free(), a.budget.share()-a.Bytes()) >= m.size*5/4
}

// Claim is the memory of a list that is on its way in. One goroutine uses it.
type Claim struct {
	account *Account
	size    int64
	// name is that of a load, and displaces is set unless the load is expected not to fit.
	name      string
	displaces bool
}

// NewClaim returns an empty claim that takes free room, and what its own cluster doesn't use.
func (a *Account) NewClaim() *Claim { return &Claim{account: a} }

// NewLoad returns an empty claim for a tenant's contents, which may also take its own cluster's
// history and, up to that cluster's share, whatever others hold past theirs. If it doesn't fit, that is remembered.
func (a *Account) NewLoad(name string) *Claim {
	last, failed := a.oversizes.Get(name)
	return &Claim{account: a, name: name, displaces: !failed || a.hasRoomFor(last)}
}

// Grow charges more bytes, or reports false if they don't fit.
func (c *Claim) Grow(size int64) bool {
	if size > 0 && c.account.budget.free() < size && !c.makeRoom(size) {
		if c.name != "" {
			c.account.NoteOversize(c.name, c.size+size)
		}
		return false
	}
	c.charge(size)
	return true
}

func (c *Claim) makeRoom(size int64) bool {
	a := c.account
	fits := func() bool { return a.budget.free() >= size }
	if c.displaces && a.Bytes()+size <= a.budget.share() && a.budget.reclaim(fits) {
		return true
	}
	a.freeUnused(fits)
	if c.displaces && !fits() {
		a.freeHistory(fits)
	}
	return fits()
}

func (c *Claim) charge(delta int64) {
	c.size += delta
	// In this order, so that the bytes never count as settled.
	if delta < 0 {
		c.account.Charge(delta)
	}
	c.account.claimed.Add(delta)
	c.account.budget.claimed.Add(delta)
	if delta > 0 {
		c.account.Charge(delta)
	}
}

// Size is what the claim has charged.
func (c *Claim) Size() int64 { return c.size }

// Release gives the bytes back. The claim can grow again.
func (c *Claim) Release() { c.charge(-c.size) }

// NoteFit forgets that the load once didn't fit.
func (c *Claim) NoteFit() { c.account.oversizes.Remove(c.name) }

// Package budget bounds the memory and the number of streams of all clusters together.
//
// When a bound is passed it frees first what nobody will miss: idle tenants, the longest unused first, and
// then history. Only if that is not enough does the largest tenant go. It knows tenants only by an interface.
package budget

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Tenant is something that holds memory. The budget holds no lock while it calls one.
type Tenant interface {
	// Size is the bytes that the tenant has charged.
	Size() int64
	// IdleSince is when the tenant was last used, or zero while it is in use.
	IdleSince() time.Time
	// Trim frees what the tenant can do without.
	Trim()
	// Evict frees all of the tenant's memory before it returns.
	Evict(Eviction)
}

// Eviction says why a tenant must give up its memory.
type Eviction int

const (
	// Idle is for a tenant that nobody uses. It has lost its place too, and must stop.
	Idle Eviction = iota
	// TooLarge is for a tenant that is in use. It keeps its place, and may try again when there is room.
	TooLarge
)

// Budget is safe for concurrent use.
type Budget struct {
	maxBytes   int64
	maxTenants int
	bytes      atomic.Int64

	// enforcing is held while room is being made.
	enforcing sync.Mutex
	mu        sync.Mutex
	tenants   map[Tenant]struct{}
}

// New returns a budget with nothing spent.
func New(maxBytes int64, maxTenants int) *Budget {
	return &Budget{maxBytes: maxBytes, maxTenants: maxTenants, tenants: map[Tenant]struct{}{}}
}

// Bytes is what has been charged.
func (b *Budget) Bytes() int64 { return b.bytes.Load() }

// Charge counts memory that has been taken or, with a negative delta, freed. It evicts nobody.
func (b *Budget) Charge(delta int64) { b.bytes.Add(delta) }

// Fits reports whether there is room for so many more bytes.
func (b *Budget) Fits(size int64) bool { return b.bytes.Load()+size <= b.maxBytes }

// Admit gives a tenant a place, or reports false if all are taken. It evicts nobody.
func (b *Budget) Admit(t Tenant) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.tenants) >= b.maxTenants {
		return false
	}
	b.tenants[t] = struct{}{}
	return true
}

// Leave frees a tenant's place, if it still has one.
func (b *Budget) Leave(t Tenant) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.tenants, t)
}

// FreePlace evicts idle tenants until one more can be admitted, and reports whether one can.
func (b *Budget) FreePlace() bool {
	hasPlace := func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.tenants) < b.maxTenants
	}
	return b.evictIdle(b.all(), hasPlace)
}

// Enforce gets back within the budget after charges have passed it.
func (b *Budget) Enforce() {
	if b.Fits(0) || !b.enforcing.TryLock() {
		return
	}
	defer b.enforcing.Unlock()
	if b.freeSpare() {
		return
	}
	var largest Tenant
	var largestSize, total int64
	for _, t := range b.all() {
		size := t.Size()
		total += size
		if size > largestSize {
			largest, largestSize = t, size
		}
	}
	// Otherwise the excess is a claim, which will give up by itself.
	if total > b.maxBytes {
		largest.Evict(TooLarge)
	}
}

// freeSpare frees what no consumer will miss, and reports whether that was enough.
func (b *Budget) freeSpare() bool {
	fits := func() bool { return b.Fits(0) }
	if fits() {
		return true
	}
	// Evicting an empty tenant frees nothing, and a refused stream is what remembers the refusal.
	holding := slices.DeleteFunc(b.all(), func(t Tenant) bool { return t.Size() == 0 })
	if b.evictIdle(holding, fits) {
		return true
	}
	for _, t := range holding {
		t.Trim()
	}
	return fits()
}

// evictIdle evicts the idle ones among the tenants, the longest unused first, until that is enough.
func (b *Budget) evictIdle(tenants []Tenant, enough func() bool) bool {
	type candidate struct {
		Tenant
		since time.Time
	}
	var idle []candidate
	for _, t := range tenants {
		if since := t.IdleSince(); !since.IsZero() {
			idle = append(idle, candidate{t, since})
		}
	}
	slices.SortFunc(idle, func(a, b candidate) int { return a.since.Compare(b.since) })
	for _, c := range idle {
		if enough() {
			break
		}
		b.Leave(c.Tenant)
		c.Evict(Idle)
	}
	return enough()
}

func (b *Budget) all() []Tenant {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.tenants))
}

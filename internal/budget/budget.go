// Package budget bounds the memory and the number of streams of all clusters together.
//
// Each cluster has an Account, and an equal share of the bytes. It may use more while there is room, and loses
// nothing to another cluster while it is within its share. What nobody will miss goes first: spare loans, idle
// tenants, and then history. Only if that is not enough does the largest of what is in use go.
//
// Memory is counted in one of three ways. A Tenant charges for what it keeps, a Claim for a list that is on its
// way in, and a Loan for what is held on behalf of one consumer. Shares and Pools belong to no cluster, and have
// limits of their own. Shares are divided among users as the budget is among clusters.
package budget

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Budget is safe for concurrent use.
type Budget struct {
	maxBytes   int64
	maxTenants int
	// placeBytes is charged for each tenant.
	placeBytes int64
	meter
	// common is the part of the bytes that belongs to no account.
	common atomic.Int64

	// enforcing is held while room is being made.
	enforcing sync.Mutex
	// mu also guards the tenants and loans of each account. Nothing is called under it.
	mu       sync.Mutex
	accounts map[*Account]struct{}
	tenants  int
}

// meter counts bytes, and those of them that are claims.
type meter struct{ bytes, claimed atomic.Int64 }

// settled leaves claims out: they took only the room that there was, and give up by themselves.
func (m *meter) settled() int64 { return m.bytes.Load() - m.claimed.Load() }

// New returns a budget with nothing spent.
func New(maxBytes int64, maxTenants int) *Budget {
	return &Budget{maxBytes: maxBytes, maxTenants: maxTenants, accounts: map[*Account]struct{}{}}
}

// ChargeForPlaces has each account and tenant cost memory of its own, but all tenants no more than half of the
// budget. Call it before there are any.
func (b *Budget) ChargeForPlaces(size int64) {
	b.placeBytes = min(size, b.maxBytes/2/int64(b.maxTenants))
}

// MaxBytes is the limit.
func (b *Budget) MaxBytes() int64 { return b.maxBytes }

// Bytes is what has been charged.
func (b *Budget) Bytes() int64 { return b.bytes.Load() }

// Charge counts memory that all clusters have in common, and that bounds itself. It comes off everybody's share.
func (b *Budget) Charge(delta int64) {
	b.common.Add(delta)
	b.bytes.Add(delta)
}

func (b *Budget) free() int64 { return b.maxBytes - b.bytes.Load() }

func (b *Budget) share() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return (b.maxBytes - b.common.Load()) / int64(max(1, len(b.accounts)))
}

// fullestFirst returns the accounts.
func (b *Budget) fullestFirst() []*Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	sizes := make(map[*Account]int64, len(b.accounts))
	for a := range b.accounts {
		sizes[a] = a.settled()
	}
	return slices.SortedFunc(maps.Keys(sizes), func(x, y *Account) int { return cmp.Compare(sizes[y], sizes[x]) })
}

// reclaim takes from the accounts that are past their share until that is enough, and reports whether it was.
func (b *Budget) reclaim(enough func() bool) bool {
	share, accounts := b.share(), b.fullestFirst()
	for _, free := range [...]func(*Account, func() bool){
		(*Account).freeUnused, (*Account).freeHistory, (*Account).freeLargest,
	} {
		for _, a := range accounts {
			done := func() bool { return enough() || a.settled() <= share }
			if !done() {
				free(a, done)
			}
		}
	}
	return enough()
}

// enforce gets back within the budget after charges have passed it.
func (b *Budget) enforce() {
	fits := func() bool { return b.settled() <= b.maxBytes }
	if !fits() && b.enforcing.TryLock() {
		defer b.enforcing.Unlock()
		b.reclaim(fits)
	}
}

package budget

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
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

// accountPlaces is what a cluster's connections and goroutines cost, in tenants' places.
const accountPlaces = 6

// Account is one cluster's part of the budget. It is safe for concurrent use.
type Account struct {
	budget *Budget
	meter
	lent    atomic.Int64
	tenants map[Tenant]struct{}
	// loans are those that have a size.
	loans     map[*Loan]struct{}
	oversizes *lru.Cache[string, oversize]
}

// NewAccount gives one more cluster a share, until Close.
func (b *Budget) NewAccount() *Account {
	a := &Account{budget: b, tenants: map[Tenant]struct{}{}, loans: map[*Loan]struct{}{}}
	a.oversizes, _ = lru.New[string, oversize](maxOversizes) // fails only for a size below 1
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	b.Charge(accountPlaces * b.placeBytes)
	return a
}

// Close gives the account's share to the others. What it has charged stays counted until it is given back.
func (a *Account) Close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if _, isOpen := a.budget.accounts[a]; isOpen {
		delete(a.budget.accounts, a)
		a.budget.Charge(-accountPlaces * a.budget.placeBytes)
	}
}

// Bytes is what the account has charged.
func (a *Account) Bytes() int64 { return a.bytes.Load() }

// Charge counts memory that has been taken or, with a negative delta, freed. It evicts nobody.
func (a *Account) Charge(delta int64) {
	a.bytes.Add(delta)
	a.budget.bytes.Add(delta)
}

// Enforce gets all accounts back within the budget after charges have passed it. The caller must hold no lock.
func (a *Account) Enforce() { a.budget.enforce() }

// Admit gives a tenant a place, or reports false if all are taken. It evicts nobody.
func (a *Account) Admit(t Tenant) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.tenants >= b.maxTenants {
		return false
	}
	a.tenants[t] = struct{}{}
	b.tenants++
	b.Charge(b.placeBytes)
	return true
}

// Leave frees a tenant's place, if it still has one.
func (a *Account) Leave(t Tenant) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if _, has := a.tenants[t]; has {
		delete(a.tenants, t)
		a.budget.tenants--
		a.budget.Charge(-a.budget.placeBytes)
	}
}

// FreePlace evicts idle tenants until one more can be admitted, and reports whether one can.
// It takes from the account that has the most, so that one cluster's many streams don't push out another's few.
func (a *Account) FreePlace() bool {
	b := a.budget
	hasPlace := func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.tenants < b.maxTenants
	}
	tenants := map[*Account][]Tenant{}
	for _, each := range b.fullestFirst() {
		tenants[each], _ = each.holdings()
	}
	mostFirst := func(x, y *Account) int { return cmp.Compare(len(tenants[y]), len(tenants[x])) }
	for _, each := range slices.SortedFunc(maps.Keys(tenants), mostFirst) {
		each.evictIdle(tenants[each], hasPlace)
	}
	return hasPlace()
}

// holdings returns the loans oldest first.
func (a *Account) holdings() ([]Tenant, []*Loan) {
	a.budget.mu.Lock()
	tenants, loans := slices.Collect(maps.Keys(a.tenants)), slices.Collect(maps.Keys(a.loans))
	a.budget.mu.Unlock()
	slices.SortFunc(loans, func(x, y *Loan) int { return x.began.Compare(y.began) })
	return tenants, loans
}

// freeUnused frees what no consumer will miss, until that is enough.
func (a *Account) freeUnused(enough func() bool) {
	tenants, loans := a.holdings()
	for _, l := range loans {
		if l.use == Spare && !enough() {
			l.callIn()
		}
	}
	// Evicting an empty tenant frees nothing, and a refused stream is what remembers the refusal.
	a.evictIdle(slices.DeleteFunc(tenants, func(t Tenant) bool { return t.Size() == 0 }), enough)
}

// evictIdle evicts the idle ones among the tenants, the longest unused first, until that is enough.
func (a *Account) evictIdle(tenants []Tenant, enough func() bool) {
	idle := map[Tenant]time.Time{}
	for _, t := range tenants {
		if since := t.IdleSince(); !since.IsZero() {
			idle[t] = since
		}
	}
	for _, t := range slices.SortedFunc(maps.Keys(idle), func(x, y Tenant) int { return idle[x].Compare(idle[y]) }) {
		if !enough() {
			a.Leave(t)
			t.Evict(Idle)
		}
	}
}

// freeHistory trims the tenants, the largest first, until that is enough.
func (a *Account) freeHistory(enough func() bool) {
	tenants, _ := a.holdings()
	sizes := map[Tenant]int64{}
	for _, t := range tenants {
		sizes[t] = t.Size()
	}
	slices.SortFunc(tenants, func(x, y Tenant) int { return cmp.Compare(sizes[y], sizes[x]) })
	for _, t := range tenants {
		if sizes[t] > 0 && !enough() {
			t.Trim()
		}
	}
	a.freeUnused(enough) // a snapshot is charged for what the history no longer holds
}

// freeLargest frees what is in use. Loans go first if they could be enough, since each is one consumer's loss.
func (a *Account) freeLargest(enough func() bool) {
	tenants, loans := a.holdings()
	if a.lent.Load() >= min(-a.budget.free(), a.settled()/2) {
		for _, l := range loans {
			if !enough() {
				l.callIn()
			}
		}
	}
	if len(tenants) == 0 || enough() {
		return
	}
	largest := slices.MaxFunc(tenants, func(x, y Tenant) int { return cmp.Compare(x.Size(), y.Size()) })
	if largest.Size() > 0 {
		largest.Evict(TooLarge)
		a.freeUnused(enough)
	}
}

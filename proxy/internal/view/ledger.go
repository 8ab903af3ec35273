package view

import (
	"maps"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxReaders bounds the ledger. A reader that is forgotten is like one that comes from another replica.
	maxReaders = 100_000
	// unknown is the floor of an epoch that began at no known version.
	unknown = math.MaxUint64
)

// Ledger knows, for each reader, from which version on it has had its present scope. That version is the floor:
// a watch may resume from it or later, and a list is never older, so the watch that follows a list is accepted.
// It is safe for concurrent use.
type Ledger struct {
	mu     sync.Mutex
	epochs *simplelru.LRU[digest, *epoch]
	// reached has the cluster's version when it was last asked for, by resource, which may have an etcd of its own.
	reached *simplelru.LRU[digest, uint64]
}

// epoch is a time in which a reader's scope has not changed.
type epoch struct {
	// contents are by verb: the right to list and the right to watch may hold in different namespaces.
	contents map[string]digest
	serial   uint64
	floor    uint64
	// isReached is set once the cluster is known to have come as far as the floor, and isDoubted once a watch has been
	// refused. The floor may then be ahead of the cluster, as after a restore.
	isReached, isDoubted bool
	// over is closed when another epoch takes this one's place.
	over chan struct{}
}

func newEpoch(serial uint64) *epoch {
	return &epoch{contents: map[string]digest{}, serial: serial, floor: unknown, over: make(chan struct{})}
}

// NewLedger returns a ledger that knows no reader.
func NewLedger() *Ledger {
	l := &Ledger{}
	l.epochs, _ = simplelru.NewLRU[digest, *epoch](maxReaders, nil) // fails only for a size below 1
	l.reached, _ = simplelru.NewLRU[digest, uint64](maxReaders, nil)
	return l
}

// Entry is one request's place in the ledger.
type Entry struct {
	ledger   *Ledger
	epoch    *epoch
	resource digest
}

// Enter records the scope that a reader has just been found to have.
func (l *Ledger) Enter(s *Scope, resource string) Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	o := &s.origin
	e := l.epochLocked(o)
	content, known := e.contents[o.verb]
	// Where this verb's scope was not seen before, only the lack of any change shows that it is still the same.
	if known && content != o.content || !known && e.serial != o.serial {
		close(e.over)
		e = newEpoch(o.serial)
	}
	if e.serial != o.serial {
		// Another replica may have given versions under a scope that has come and gone.
		e.serial, e.floor, e.isReached = o.serial, max(e.floor, o.since), false
	}
	e.contents[o.verb] = o.content
	l.epochs.Add(o.reader, e)
	l.epochs.Add(o.user, e)
	return Entry{l, e, digestOf(resource)}
}

func (l *Ledger) epochLocked(o *origin) *epoch {
	if own, ok := l.epochs.Get(o.reader); ok {
		return own
	}
	if inherited, ok := l.epochs.Get(o.user); ok {
		own := *inherited
		own.contents, own.over = maps.Clone(own.contents), make(chan struct{})
		return &own
	}
	e := newEpoch(o.serial)
	if o.isDated {
		e.floor = o.since
	}
	return e
}

// Floor returns the oldest version that a list or an initial state may have. It may ask for the cluster's version.
func (e Entry) Floor(current func() (uint64, error)) (uint64, error) {
	l := e.ledger
	l.mu.Lock()
	reached, _ := l.reached.Get(e.resource)
	floor := e.epoch.floor
	isSound := !e.epoch.isDoubted && (e.epoch.isReached || floor <= reached)
	l.mu.Unlock()
	if isSound {
		return floor, nil
	}
	version, err := current()
	if err != nil {
		return 0, err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.reached.Add(e.resource, version)
	// The scope was known before this version was asked for, so it holds from there whatever else is known.
	e.epoch.floor, e.epoch.isReached, e.epoch.isDoubted = min(e.epoch.floor, version), true, false
	return e.epoch.floor, nil
}

// Accepts reports whether a watch or a paged list may go on from a version.
func (e Entry) Accepts(version uint64, current func() (uint64, error)) bool {
	l := e.ledger
	l.mu.Lock()
	floor := e.epoch.floor
	e.epoch.isDoubted = e.epoch.isDoubted || version < floor
	l.mu.Unlock()
	if floor != unknown {
		return version >= floor
	}
	// The list that follows may go to another replica, so this one can't wait for it to set a floor.
	if now, err := current(); err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		e.epoch.floor = min(e.epoch.floor, now+1)
	}
	return false
}

// IsOver reports whether a later request has found another scope. What was read under this one must not be sent:
// its version could pass for one of the new scope.
func (e Entry) IsOver() bool { return isClosed(e.epoch.over) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

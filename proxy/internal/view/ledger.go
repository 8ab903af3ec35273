package view

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxLedgerBytes and maxIdle bound the ledger. A reader that is forgotten is like one that comes from another replica.
	maxLedgerBytes, maxIdle = 32 << 20, time.Hour
	// recordBytes is about what a record and its epoch take.
	recordBytes = 640
	// unknown is the floor of an epoch that began at no known version.
	unknown = math.MaxUint64
)

// ledger knows, for each reader, from which version on it has had its present scope. That version is the floor:
// a watch may resume from it or later, and a list is never older, so the watch that follows a list is accepted.
// It is safe for concurrent use.
type ledger struct {
	charge func(delta int64)

	mu       sync.Mutex
	records  *simplelru.LRU[digest, *record]
	bytes    int64
	isClosed bool
	// reached has the cluster's version when it was last asked for, by resource, which may have an etcd of its own.
	reached *simplelru.LRU[digest, uint64]
}

// record is what is known of a reader, or of an alias.
type record struct {
	epoch *epoch
	// scopes are the last that were found in the epoch, by verb. An alias has none, since it is not one credential's.
	scopes map[string]*Scope
	// verb is that of the last request.
	verb string
	used time.Time
}

func (r *record) size() int64 {
	size := int64(recordBytes)
	for _, s := range r.scopes {
		size += s.size()
	}
	return size
}

// epoch is a time in which a reader's scope has not changed.
type epoch struct {
	// contents are by verb: the right to list and the right to watch may hold in different namespaces.
	contents map[string]digest
	// began is when its first scope was found.
	began time.Time
	// changed is the version of the last change that its floor allows for.
	changed, floor uint64
	// isReached is set once the cluster is known to have come as far as the floor, and isDoubted once a watch has been
	// refused. The floor may then be ahead of the cluster, as after a restore.
	isReached, isDoubted bool
	// over is closed when another epoch takes this one's place.
	over chan struct{}
}

func newEpoch(s *Scope) *epoch {
	return &epoch{contents: map[string]digest{}, began: s.found, changed: s.changed, floor: unknown, over: make(chan struct{})}
}

// has reports whether a scope belongs to the epoch. A verb's first must be like the other's: if it is not,
// nothing tells a difference between the two rights from a change between the two requests.
func (e *epoch) has(s *Scope) bool {
	if content, known := e.contents[s.verb]; known {
		return content == s.content
	}
	return len(e.contents) == 0 || slices.Contains(slices.Collect(maps.Values(e.contents)), s.content)
}

func newLedger(charge func(delta int64)) *ledger {
	l := &ledger{charge: charge}
	l.records, _ = simplelru.NewLRU(math.MaxInt, func(_ digest, r *record) { l.countLocked(-r.size()) }) // fails only for a size below 1
	l.reached, _ = simplelru.NewLRU[digest, uint64](maxResources, nil)
	return l
}

func (l *ledger) countLocked(delta int64) {
	l.bytes += delta
	l.charge(delta)
}

func (l *ledger) putLocked(key digest, r *record) {
	if l.records.Remove(key); l.isClosed {
		return
	}
	r.used = time.Now()
	l.records.Add(key, r)
	for l.countLocked(r.size()); l.bytes > maxLedgerBytes; {
		l.records.RemoveOldest()
	}
}

func (l *ledger) sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r, ok := l.records.GetOldest(); ok && time.Since(r.used) > maxIdle; _, r, ok = l.records.GetOldest() {
		l.records.RemoveOldest()
	}
}

func (l *ledger) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isClosed = true
	l.records.Purge()
}

// last returns the scope that a reader was last found to have, or nil.
func (l *ledger) last(reader digest, verb string) *Scope {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r, ok := l.records.Peek(reader); ok {
		return r.scopes[verb]
	}
	return nil
}

// entry is one request's place in the ledger.
type entry struct {
	ledger   *ledger
	epoch    *epoch
	resource digest
}

// enter records the scope that a reader has just been found to have.
func (l *ledger) enter(s *Scope, resource string) entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, scopes := l.findLocked(s)
	if !e.has(s) {
		next := newEpoch(s)
		if s.found.Before(e.began) { // a slow search has been overtaken
			close(next.over)
			return entry{l, next, digestOf(resource)}
		}
		if _, known := e.contents[s.verb]; !known {
			maps.Copy(next.contents, e.contents) // so that rights which differ by verb cost one 410, and no loop
		}
		close(e.over)
		e, scopes = next, map[string]*Scope{}
	}
	if s.changed > e.changed {
		// Another replica may have given versions under a scope that has come and gone.
		e.changed, e.floor, e.isReached = s.changed, max(e.floor, s.changed), false
	}
	if e.contents[s.verb] = s.content; s.verb != "" { // a named view's scope costs nothing to find
		scopes[s.verb] = s
	}
	l.putLocked(s.alias, &record{epoch: e})
	l.putLocked(s.reader, &record{epoch: e, scopes: scopes, verb: s.verb})
	return entry{l, e, digestOf(resource)}
}

// findLocked returns the reader's epoch, and a copy of its scopes.
func (l *ledger) findLocked(s *Scope) (*epoch, map[string]*Scope) {
	scopes := map[string]*Scope{}
	other, hasAlias := l.records.Peek(s.alias)
	if own, ok := l.records.Peek(s.reader); ok {
		// The user has since had another scope with another credential, and may bring a version from there.
		// A watch that follows its own list doesn't, and must not be refused for ever.
		if own.verb == "watch" && hasAlias && !other.epoch.has(s) {
			own.epoch.floor, own.epoch.isReached = unknown, false
		}
		maps.Copy(scopes, own.scopes)
		return own.epoch, scopes
	}
	if hasAlias {
		own := *other.epoch
		own.contents, own.over = maps.Clone(own.contents), make(chan struct{})
		own.began = time.Time{}
		return &own, scopes
	}
	e := newEpoch(s)
	e.floor = cmp.Or(s.since, unknown)
	return e, scopes
}

// floor returns the oldest version that a list or an initial state may have. It may ask for the cluster's version.
func (e entry) floor(current func() (uint64, error)) (uint64, error) {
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

// accepts reports whether a watch or a paged list may go on from a version.
func (e entry) accepts(version uint64, current func() (uint64, error)) bool {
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

// isOver reports whether a later request has found another scope. What was read under this one must not be sent:
// its version could pass for one of the new scope.
func (e entry) isOver() bool { return isClosed(e.epoch.over) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

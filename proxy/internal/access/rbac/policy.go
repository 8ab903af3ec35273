package rbac

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// lossMemory is longer than any decision that a loss could concern stays in use without a review.
const lossMemory = 2 * time.Minute

// Support is what the objects say about a grant.
type Support int

// The degrees of support.
const (
	// Unknown is for the zero Grant, and for one whose binding or role the proxy has not been able to list.
	Unknown Support = iota
	// Contradicted is a grant that the objects don't give. They may be ahead of the authorizer, or behind it.
	Contradicted
	// Outdated is a grant that the objects gave when the watch of them broke.
	Outdated
	// Supported is a grant that the objects give, and whose end would be seen at once.
	Supported
)

// Policy is a copy of a cluster's roles and bindings, and a record of when they last took something away.
// It is safe for concurrent use.
type Policy struct {
	mu sync.RWMutex
	// objects has no entry for a kind that has not been listed.
	objects  map[kind]map[ref]object
	watching map[kind]bool
	// lost has the time of the last loss in each namespace and, under "", of the last that may concern any.
	lost              map[string]time.Time
	lostImpersonation time.Time
	listed            time.Time
	pruned            time.Time
	nextLoss          chan struct{}
	changes           changes
}

// NewPolicy returns a policy that knows nothing. Follow fills it.
func NewPolicy() *Policy {
	return &Policy{
		objects: map[kind]map[ref]object{}, watching: map[kind]bool{},
		lost: map[string]time.Time{}, nextLoss: make(chan struct{}), changes: newChanges(),
	}
}

// Support says whether the grant's binding still gives its role to its subject, and the role still allows the request.
func (p *Policy) Support(g Grant, request Attributes) Support {
	p.mu.RLock()
	defer p.mu.RUnlock()
	bindings, roles := p.objects[g.binding.kind], p.objects[g.role.kind]
	binding := bindings[g.binding]
	switch {
	case bindings != nil && (binding.role != g.role || !binding.binds(g.subject)):
		return Contradicted
	case roles != nil && !slices.ContainsFunc(roles[g.role].rules, request.match):
		return Contradicted
	case bindings == nil || roles == nil:
		return Unknown
	case !p.watching[g.binding.kind] || !p.watching[g.role.kind]:
		return Outdated
	default:
		return Supported
	}
}

// LastLoss returns when anybody last lost a right in the namespace, and when anybody last lost a right to
// impersonate, in any namespace. Either is zero if there has been no such loss lately.
func (p *Policy) LastLoss(namespace string) (right, impersonation time.Time) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	right = p.lost[""]
	if p.lost[namespace].After(right) {
		right = p.lost[namespace]
	}
	return right, p.lostImpersonation
}

// LastList returns when a kind was last listed. Before that, anybody may have lost a right unseen.
func (p *Policy) LastList() time.Time {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.listed
}

// NextLoss returns a channel that is closed at the next list, or change that takes something away.
func (p *Policy) NextLoss() <-chan struct{} {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.nextLoss
}

// Followed reports whether all four kinds are being watched.
func (p *Policy) Followed() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return !slices.ContainsFunc(kinds, func(k kind) bool { return !p.watching[k] })
}

func (p *Policy) setWatching(k kind, watching bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watching[k] != watching {
		p.watching[k] = watching
		p.changes.announce()
	}
}

// noteTried records that an attempt to follow a kind has come to something, if only a failure.
func (p *Policy) noteTried(k kind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.changes.tried[k] {
		p.changes.tried[k] = true
		p.changes.announce()
	}
}

// replace installs a list. Before it, objects may have come and gone unseen.
func (p *Policy) replace(k kind, objects map[ref]object, version uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.objects[k]
	p.objects[k], p.listed = objects, time.Now()
	if before != nil {
		p.lostImpersonation = p.listed
	}
	for name, old := range before {
		p.noteAnyLossLocked(name, old, objects[name])
	}
	p.announceLossLocked()
	p.noteListLocked(before, objects, version)
}

// forget drops a kind that the proxy may no longer read.
func (p *Policy) forget(k kind) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.objects[k] != nil {
		p.noteListLocked(p.objects[k], nil, 0)
	}
	delete(p.objects, k)
}

// apply takes in one event of a kind that has been listed.
func (p *Policy) apply(name ref, after object, deleted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	objects := p.objects[name.kind]
	before, version := objects[name], after.version
	if deleted {
		after = object{}
		delete(objects, name)
	} else {
		objects[name] = after
	}

	p.noteLocked(name, before, after, version)
	p.noteAnyLossLocked(name, before, after)
}

func (p *Policy) noteAnyLossLocked(name ref, before, after object) {
	lostRules := after.lostRules(before)
	switch {
	case len(lostRules) > 0:
		p.noteLossLocked(name.namespace, slices.ContainsFunc(lostRules, allowsImpersonation))
	case after.lostSubjects(before):
		bound, known := p.objects[before.role.kind][before.role]
		p.noteLossLocked(name.namespace, !known || slices.ContainsFunc(bound.rules, allowsImpersonation))
	}
}

func (p *Policy) noteLossLocked(namespace string, ofImpersonation bool) {
	now := time.Now()
	if now.Sub(p.pruned) > lossMemory {
		p.pruned = now
		maps.DeleteFunc(p.lost, func(_ string, at time.Time) bool { return now.Sub(at) > lossMemory })
	}
	p.lost[namespace] = now
	if ofImpersonation {
		p.lostImpersonation = now
	}
	p.announceLossLocked()
}

func (p *Policy) announceLossLocked() {
	close(p.nextLoss)
	p.nextLoss = make(chan struct{})
}

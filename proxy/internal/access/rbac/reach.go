package rbac

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// maxSubjects bounds the record of changes. Past it, everybody's rights count as changed.
const maxSubjects = 100_000

// ErrNotFollowed says that the RoleBindings are not known, or may be out of date.
var ErrNotFollowed = errors.New("the RoleBindings are not being followed")

// Change is the latest change to the roles and bindings that may have concerned somebody.
type Change struct {
	// Serial tells one change from another.
	Serial uint64
	// Version is the cluster's version from which on there has been none.
	Version uint64
	// At is when it was seen. It is zero if that was in the first list.
	At time.Time
}

func (c Change) latest(other Change) Change {
	if other.At.After(c.At) {
		c.At = other.At
	}
	return Change{max(c.Serial, other.Serial), max(c.Version, other.Version), c.At}
}

// changes records when each subject's rights last changed, in either direction. The Policy's lock guards it.
type changes struct {
	serial    uint64
	forAll    Change
	bySubject map[subject]Change
	tried     map[kind]bool
	next      chan struct{}
}

func newChanges() changes {
	return changes{bySubject: map[subject]Change{}, tried: map[kind]bool{}, next: make(chan struct{})}
}

func (c *changes) announce() {
	close(c.next)
	c.next = make(chan struct{})
}

func (c *changes) noteForAll(version uint64, isRecent bool) {
	c.serial++
	change := Change{Serial: c.serial, Version: version}
	if isRecent {
		change.At = time.Now()
	}
	c.forAll = c.forAll.latest(change)
	c.announce()
}

func (c *changes) note(concerned []subject, version uint64) {
	if len(concerned) == 0 {
		return
	}
	c.serial++
	change := Change{c.serial, version, time.Now()}
	for _, s := range concerned {
		c.bySubject[s] = c.bySubject[s].latest(change)
	}
	if len(c.bySubject) > maxSubjects {
		for _, each := range c.bySubject {
			c.forAll = c.forAll.latest(each)
		}
		clear(c.bySubject)
	}
	c.announce()
}

func (c *changes) latestFor(subjects []subject) Change {
	latest := c.forAll
	for _, s := range subjects {
		latest = latest.latest(c.bySubject[s])
	}
	return latest
}

// concernedLocked returns the subjects whose rights an object's change may have changed.
func (p *Policy) concernedLocked(name ref, before, after object) []subject {
	if name.kind == roleBinding || name.kind == clusterRoleBinding {
		return slices.DeleteFunc(slices.Concat(before.subjects, after.subjects), func(s subject) bool {
			return before.role == after.role && before.binds(s) && after.binds(s)
		})
	}
	if reflect.DeepEqual(before.rules, after.rules) {
		return nil
	}
	var concerned []subject
	for _, k := range []kind{roleBinding, clusterRoleBinding} {
		for _, binding := range p.objects[k] {
			if binding.role == name {
				concerned = append(concerned, binding.subjects...)
			}
		}
	}
	return concerned
}

// Reach is where RoleBindings name a user, at one moment.
type Reach struct {
	// Bound has the namespace of each binding that names the user or one of its groups.
	Bound []string
	// Candidates are those of them whose role may allow the request.
	Candidates []string
	Change

	policy   *Policy
	subjects []subject
}

// Outdated reports whether the user's rights may have changed since. If not, ask again once next is closed.
func (r *Reach) Outdated() (outdated bool, next <-chan struct{}) {
	r.policy.mu.RLock()
	defer r.policy.mu.RUnlock()
	return r.policy.changes.latestFor(r.subjects).Serial != r.Serial, r.policy.changes.next
}

// Reach finds a user's RoleBindings. Until ctx ends it waits for the first lists, and for a watch that has broken.
func (p *Policy) Reach(ctx context.Context, user authenticationv1.UserInfo, request Attributes) (*Reach, error) {
	r := &Reach{policy: p, subjects: []subject{newSubject(rbacv1.UserKind, "", user.Username)}}
	for _, group := range user.Groups {
		r.subjects = append(r.subjects, newSubject(rbacv1.GroupKind, "", group))
	}
	for {
		pending, err := p.fill(r, request)
		if pending == nil {
			return r, err
		}
		select {
		case <-pending:
		case <-ctx.Done():
			return nil, ErrNotFollowed
		}
	}
}

// fill returns a channel to wait on, if it is too early to tell.
func (p *Policy) fill(r *Reach, request Attributes) (pending <-chan struct{}, err error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	isLoading := func(k kind) bool { return !p.watching[k] && !p.changes.tried[k] }
	switch {
	case p.objects[roleBinding] == nil && p.changes.tried[roleBinding]:
		return nil, ErrNotFollowed
	case !p.watching[roleBinding] || slices.ContainsFunc(kinds, isLoading):
		return p.changes.next, nil
	}
	r.Change = p.changes.latestFor(r.subjects)
	for name, binding := range p.objects[roleBinding] {
		if !slices.ContainsFunc(r.subjects, binding.binds) {
			continue
		}
		r.Bound = append(r.Bound, name.namespace)
		k := binding.role.kind
		if !p.watching[k] || slices.ContainsFunc(p.objects[k][binding.role].rules, request.match) {
			r.Candidates = append(r.Candidates, name.namespace)
		}
	}
	return nil, nil
}

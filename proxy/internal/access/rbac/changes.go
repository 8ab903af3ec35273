package rbac

import (
	"reflect"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
)

// keptChanges is over ten minutes' worth at five a second, and so reaches back past an informer's last bookmark.
const keptChanges = 4096

// effect is which rules a binding gives to whom.
type effect struct {
	subjects []subject
	rules    []rbacv1.PolicyRule
	// isUnknown is set if the proxy can't read its role.
	isUnknown bool
}

// change is one to a binding's effect, whether the binding was edited or its role.
type change struct {
	namespace     string
	before, after effect
	version       uint64
	at            time.Time
}

// changes has the bindings by subject, and what has lately happened to them. The Policy's lock guards it.
type changes struct {
	bySubject map[subject][]ref
	// log has the last of count changes. From the version horizon on it lacks none.
	log            []change
	count, horizon uint64
	// generation moves when a kind becomes readable, or unreadable.
	generation uint64
	tried      map[kind]bool
	next       chan struct{}
}

func newChanges() changes {
	return changes{bySubject: map[subject][]ref{}, tried: map[kind]bool{}, next: make(chan struct{})}
}

func (c *changes) announce() {
	close(c.next)
	c.next = make(chan struct{})
}

func (c *changes) add(next change) {
	if len(c.log) == 2*keptChanges {
		for _, dropped := range c.log[:keptChanges] {
			c.horizon = max(c.horizon, dropped.version)
		}
		c.log = slices.Clone(c.log[keptChanges:])
	}
	c.log, c.count = append(c.log, next), c.count+1
}

func (c *changes) index(name ref, before, after object) {
	for _, s := range before.subjects {
		if after.binds(s) {
			continue
		}
		if c.bySubject[s] = slices.DeleteFunc(c.bySubject[s], func(r ref) bool { return r == name }); len(c.bySubject[s]) == 0 {
			delete(c.bySubject, s)
		}
	}
	for _, s := range slices.Compact(slices.Clone(after.subjects)) {
		if !before.binds(s) {
			c.bySubject[s] = append(c.bySubject[s], name)
		}
	}
}

func (p *Policy) effectLocked(binding object) effect {
	roles := p.objects[binding.role.kind]
	return effect{binding.subjects, roles[binding.role].rules, roles == nil}
}

// noteLocked records that an object has changed. One that was or is absent is the zero object.
func (p *Policy) noteLocked(name ref, before, after object, version uint64) {
	if name.kind == roleBinding || name.kind == clusterRoleBinding {
		if before.role != after.role || !slices.Equal(before.subjects, after.subjects) {
			p.changes.index(name, before, after)
			p.changes.add(change{name.namespace, p.effectLocked(before), p.effectLocked(after), version, time.Now()})
			p.changes.announce()
		}
		return
	}
	if reflect.DeepEqual(before.rules, after.rules) {
		return
	}
	for _, k := range []kind{roleBinding, clusterRoleBinding} {
		for of, binding := range p.objects[k] {
			if binding.role == name {
				was, is := effect{subjects: binding.subjects, rules: before.rules}, effect{subjects: binding.subjects, rules: after.rules}
				p.changes.add(change{of.namespace, was, is, version, time.Now()})
			}
		}
	}
	p.changes.announce()
}

// noteListLocked records the difference between two lists of a kind. Either is nil while the kind can't be read.
func (p *Policy) noteListLocked(before, after map[ref]object, version uint64) {
	note := func(name ref) { p.noteLocked(name, before[name], after[name], version) }
	if before == nil || after == nil {
		p.changes.generation++
		note = func(name ref) { p.changes.index(name, before[name], after[name]) }
	}
	for name := range before {
		if _, stays := after[name]; !stays {
			note(name)
		}
	}
	for name := range after {
		note(name)
	}
	p.changes.horizon = max(p.changes.horizon, version)
	p.changes.announce()
}

package rbac

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// ErrNotFollowed says that the roles and bindings are not known, or may be out of date.
var ErrNotFollowed = errors.New("the RoleBindings are not being followed")

// Reach is where bindings may give a user one right, at one moment.
type Reach struct {
	// Namespaces are those whose RoleBindings may give it. For the Namespaces themselves, any RoleBinding counts.
	Namespaces []string
	// Everywhere is set if a ClusterRoleBinding may give it.
	Everywhere bool
	// IsExact is set if all four kinds can be read. A role that can't is taken to allow anything.
	IsExact bool
	// Changed is the cluster's version at the last change to all this, and At is when that was seen.
	// Both are zero if there has been none since Horizon, before which nothing is known.
	Changed, Horizon uint64
	At               time.Time

	policy   *Policy
	subjects []subject
	request  Attributes
	// keys are sorted, and differ if the reach does.
	keys       []string
	generation uint64
	// seen counts the changes that are known to have left the keys as they are.
	seen       atomic.Uint64
	isOutdated atomic.Bool
}

// everywhere is the key of a ClusterRoleBinding that gives the right.
const everywhere = ""

// Reach finds a user's bindings. Until ctx ends it waits for the first lists, and for a watch that has broken.
func (p *Policy) Reach(ctx context.Context, user authenticationv1.UserInfo, request Attributes) (*Reach, error) {
	r := &Reach{policy: p, request: request, subjects: []subject{newSubject(rbacv1.UserKind, "", user.Username)}}
	for _, group := range user.Groups {
		r.subjects = append(r.subjects, newSubject(rbacv1.GroupKind, "", group))
	}
	for {
		pending, err := r.fill()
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

// Again returns the same user's reach as it is now, or nil if that can't be told at once.
func (r *Reach) Again() *Reach { return r.For(r.request.Verb) }

// For is Again for another verb.
func (r *Reach) For(verb string) *Reach {
	now := &Reach{policy: r.policy, request: r.request, subjects: r.subjects}
	now.request.Verb = verb
	if pending, err := now.fill(); pending != nil || err != nil {
		return nil
	}
	return now
}

// fill returns a channel to wait on, if it is too early to tell.
func (r *Reach) fill() (pending <-chan struct{}, err error) {
	p := r.policy
	p.mu.RLock()
	defer p.mu.RUnlock()
	switch {
	case p.objects[roleBinding] == nil && p.changes.tried[roleBinding]:
		return nil, ErrNotFollowed
	case p.isBehindLocked():
		return p.changes.next, nil
	}
	r.IsExact, r.Horizon, r.generation = len(p.objects) == len(kinds), p.changes.horizon, p.changes.generation
	r.seen.Store(p.changes.count)
	counts := r.countLocked()
	for key := range counts {
		if key != everywhere && !strings.Contains(key, "/") {
			r.Namespaces = append(r.Namespaces, key)
		}
	}
	r.Everywhere, r.keys = counts[everywhere] > 0, r.sortedKeys(counts)
	r.date(counts, p.changes.log)
	return nil, nil
}

// isBehindLocked reports whether a kind is still being listed, or has been and is not being watched.
func (p *Policy) isBehindLocked() bool {
	return slices.ContainsFunc(kinds, func(k kind) bool {
		return !p.watching[k] && (p.objects[k] != nil || !p.changes.tried[k])
	})
}

// countLocked returns how many bindings give each key.
func (r *Reach) countLocked() map[string]int {
	p, counts := r.policy, map[string]int{}
	if slices.Contains(r.subjects, newSubject(rbacv1.GroupKind, "", "system:masters")) {
		counts[everywhere]++
	}
	for i, s := range r.subjects {
		for _, name := range p.changes.bySubject[s] {
			binding := p.objects[name.kind][name]
			if !slices.ContainsFunc(r.subjects[:i], binding.binds) {
				for _, key := range r.keysOf(name.namespace, p.effectLocked(binding)) {
					counts[key]++
				}
			}
		}
	}
	return counts
}

// keysOf says what one binding adds to the reach.
func (r *Reach) keysOf(namespace string, e effect) (keys []string) {
	if !slices.ContainsFunc(r.subjects, object{subjects: e.subjects}.binds) {
		return nil
	}
	ofNamespaces := r.request.Group == "" && r.request.Resource == "namespaces"
	if e.isUnknown || slices.ContainsFunc(e.rules, r.request.match) || ofNamespaces && namespace != "" {
		keys = append(keys, namespace)
	}
	for _, rule := range e.rules {
		names := rule.ResourceNames
		rule.ResourceNames = nil
		if ofNamespaces && (Attributes{Verb: "get", Resource: "namespaces"}).match(rule) {
			keys = append(keys, fmt.Sprint(namespace, "/get", names))
		}
	}
	return keys
}

// matters is false of single namespaces for a user who has them all.
func (r *Reach) matters(key string, counts map[string]int) bool {
	return key == everywhere || !r.IsExact || counts[everywhere] == 0
}

func (r *Reach) sortedKeys(counts map[string]int) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(key string) bool { return !r.matters(key, counts) })
}

// date undoes the changes, the latest first, until one makes a difference.
func (r *Reach) date(counts map[string]int, log []change) {
	for _, c := range slices.Backward(log) {
		before, after := r.keysOf(c.namespace, c.before), r.keysOf(c.namespace, c.after)
		isChange := false
		for _, key := range before {
			counts[key]++
			isChange = isChange || counts[key] == 1 && r.matters(key, counts)
		}
		for _, key := range after {
			counts[key]--
			isChange = isChange || counts[key] == 0 && r.matters(key, counts)
		}
		if isChange {
			r.Changed, r.At = c.version, c.at
			return
		}
	}
}

// State says how a Reach stands.
type State int

// The states.
const (
	// Current is a reach that is as it was.
	Current State = iota
	// Unwatched is one that was as it was when a watch broke.
	Unwatched
	// Changed is one that is to be found again.
	Changed
)

// State costs next to nothing unless a change concerns the user and the right. It may be another once next is closed.
func (r *Reach) State() (state State, next <-chan struct{}) {
	p := r.policy
	p.mu.RLock()
	defer p.mu.RUnlock()
	if r.isOutdated.Load() || r.generation != p.changes.generation ||
		r.mayDifferLocked() && !slices.Equal(r.keys, r.sortedKeys(r.countLocked())) {
		r.isOutdated.Store(true)
		return Changed, nil
	}
	r.seen.Store(p.changes.count)
	if p.isBehindLocked() {
		return Unwatched, p.changes.next
	}
	return Current, p.changes.next
}

func (r *Reach) mayDifferLocked() bool {
	log := r.policy.changes.log
	unseen := r.policy.changes.count - r.seen.Load()
	return unseen > uint64(len(log)) || slices.ContainsFunc(log[uint64(len(log))-unseen:], func(c change) bool {
		return !slices.Equal(r.keysOf(c.namespace, c.before), r.keysOf(c.namespace, c.after))
	})
}

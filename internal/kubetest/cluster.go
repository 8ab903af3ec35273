// Package kubetest is a model of a cluster, for tests in virtual time. Only tests import it.
//
// The model has one namespaced resource, and is as simple as can be, so that it can be the judge.
// Each party reaches it through a Link of its own, which is where faults are made.
package kubetest

import (
	"slices"
	"strconv"
	"sync"
)

// FirstVersion is that of a new, empty cluster.
const FirstVersion = 10

// write is one step of the model's history. A zero item is none.
type write struct {
	version       uint64
	before, after Item
}

// Cluster is safe for concurrent use.
type Cluster struct {
	// Resource is "events" for one whose deletions can share a version, and that gets no bookmarks.
	Resource string

	mu      sync.Mutex
	version uint64
	// expired is the oldest version that can still be watched from, and compacted the oldest that can be listed at.
	expired, compacted uint64
	writes             []write
	uids               int
	// deletions counts those of each version. A replica that has missed a rewind still has the ones that it undid.
	deletions map[uint64]int
	// bookmarks counts the times that open watches were told to send one.
	bookmarks int
	// recreated is the version at which the workspace was made again.
	recreated uint64
	changed   chan struct{}
}

// NewCluster returns an empty cluster.
func NewCluster(resource string) *Cluster {
	return &Cluster{Resource: resource, version: FirstVersion, deletions: map[uint64]int{}, changed: make(chan struct{})}
}

// update changes the cluster, and wakes its watches.
func (c *Cluster) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *Cluster) stateLocked(version uint64, selection Selection) map[string]Item {
	state := map[string]Item{}
	for _, w := range c.writes {
		if w.version > version {
			break
		}
		delete(state, w.before.Key)
		if selection.Matches(w.after) {
			state[w.after.Key] = w.after
		}
	}
	return state
}

// State is the selected items at a version, by key.
func (c *Cluster) State(version uint64, selection Selection) map[string]Item {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stateLocked(version, selection)
}

// Version is the current one.
func (c *Cluster) Version() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.version
}

// IsShared reports whether several deletions have a version.
func (c *Cluster) IsShared(version uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.deletions[version] > 1
}

// IsAway reports whether an item is out of a selection at a version, and enters it again later.
func (c *Cluster) IsAway(it Item, version uint64, selection Selection) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, selected := c.stateLocked(version, selection)[it.Key]
	return !selected && slices.ContainsFunc(c.writes, func(w write) bool {
		return w.version > version && w.after.UID == it.UID && selection.Matches(w.after)
	})
}

// Put creates or changes an item, and returns the new version.
func (c *Cluster) Put(key, colour string) (version uint64) {
	c.update(func() {
		before := c.stateLocked(c.version, Selection{})[key]
		c.version++
		after := Item{key, before.UID, colour, c.version}
		if after.UID == "" {
			c.uids++
			after.UID = "uid-" + strconv.Itoa(c.uids)
		}
		c.writes, version = append(c.writes, write{c.version, before, after}), c.version
	})
	return version
}

// Remove deletes items at one version, as etcd does with those whose lease runs out.
func (c *Cluster) Remove(keys ...string) {
	c.update(func() {
		state := c.stateLocked(c.version, Selection{})
		c.version++
		for _, key := range keys {
			if before, ok := state[key]; ok {
				c.writes = append(c.writes, write{version: c.version, before: before})
				c.deletions[c.version]++
				delete(state, key)
			}
		}
	})
}

// WriteElsewhere moves the version, as a write to another resource does.
func (c *Cluster) WriteElsewhere() { c.update(func() { c.version++ }) }

// Bookmark has the open watches send one.
func (c *Cluster) Bookmark() { c.update(func() { c.bookmarks++ }) }

// Expire forgets all but the given number of versions.
func (c *Cluster) Expire(kept uint64) {
	c.update(func() {
		c.expired = max(c.expired, c.version-kept)
		c.compacted = max(c.compacted, c.expired)
	})
}

// Compact forgets the past states, and keeps the events: etcd is compacted behind a watch cache.
func (c *Cluster) Compact() { c.update(func() { c.compacted = c.version }) }

// Rewind restores a backup from so many versions ago, and cuts the links' watches as it does.
func (c *Cluster) Rewind(back uint64, links ...*Link) {
	c.update(func() {
		c.version = max(c.version-back, FirstVersion)
		c.expired, c.compacted = c.version, c.version
		c.writes = slices.DeleteFunc(c.writes, func(w write) bool { return w.version > c.version })
		for _, l := range links {
			l.cuts++
		}
	})
}

// Recreate does what kcp does to a workspace that is deleted and
// made again: open watches hear of nothing new but bookmarks.
func (c *Cluster) Recreate() {
	for key := range c.State(c.Version(), Selection{}) {
		c.Remove(key)
	}
	c.update(func() {
		c.version++
		c.recreated = c.version
	})
}

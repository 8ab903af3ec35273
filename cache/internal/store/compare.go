package store

import (
	"fmt"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Comparison checks a snapshot of the whole store against a list as it arrives. The items may be metadata alone.
type Comparison struct {
	store    *Store
	snapshot *Snapshot
	// unseen are the snapshot's objects that the list has yet to show.
	unseen     map[string]*wire.Object
	difference error
}

// Compare begins a comparison.
func (s *Store) Compare(snapshot *Snapshot) *Comparison {
	c := &Comparison{store: s, snapshot: snapshot, unseen: make(map[string]*wire.Object, len(snapshot.Objects))}
	for _, o := range snapshot.Objects {
		c.unseen[o.Key] = o
	}
	return c
}

// Add takes the list's next item.
func (c *Comparison) Add(o *wire.Object) {
	switch ours := c.unseen[o.Key]; {
	case c.difference != nil:
	case ours == nil || ours.UID != o.UID || ours.Version != o.Version:
		c.difference = fmt.Errorf("%w: %q is not as we hold it", ErrDrift, o.Key)
	case o.Type().Format == c.snapshot.Type.Format && !ours.SameContent(o):
		c.difference = ErrContent
	}
	delete(c.unseen, o.Key)
}

// Difference says how the whole list differs from the snapshot, or is nil.
func (c *Comparison) Difference() error {
	if c.difference != nil {
		return c.difference
	}
	// The snapshot may have been taken between deletions that share its version.
	c.store.mu.RLock()
	defer c.store.mu.RUnlock()
	log, version := &c.store.log, c.snapshot.Version
	for position := log.locate(version); position < log.end() && log.at(position).version == version; position++ {
		if e := log.at(position); e.new == nil {
			delete(c.unseen, e.old.Key)
		}
	}
	for key := range c.unseen {
		return fmt.Errorf("%w: %q is gone", ErrDrift, key)
	}
	return nil
}

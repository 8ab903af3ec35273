// Package poll has what it takes to make a watch out of lists, for an API that can't watch.
//
// Such an API may have no versions to speak of, so the list that a consumer was given is the only record of
// what it holds. Baselines remembers those lists, and Difference turns two of them into events.
package poll

import (
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// Vanished returns the deletions that may follow the later list's objects. That of a name
// which is in use again would take the new object from the consumer.
func Vanished(before, after []*wire.Object) []wire.Event {
	inUse := make(map[string]bool, len(after))
	for _, o := range after {
		inUse[o.Key] = true
	}
	deletions, _ := Difference(before, after)
	return slices.DeleteFunc(deletions, func(e wire.Event) bool { return inUse[e.Object.Key] })
}

// Difference returns the events that lead from one list to another.
func Difference(before, after []*wire.Object) (deletions, changes []wire.Event) {
	gone := make(map[string]*wire.Object, len(before))
	for _, o := range before {
		gone[o.Key] = o
	}
	for _, o := range after {
		old := gone[o.Key]
		if old == nil || old.UID != o.UID {
			changes = append(changes, wire.Event{Type: watch.Added, Object: o})
			continue
		}
		delete(gone, o.Key)
		if !old.SameContent(o) {
			changes = append(changes, wire.Event{Type: watch.Modified, Object: o})
		}
	}
	for _, o := range before {
		if gone[o.Key] != nil {
			deletions = append(deletions, wire.Event{Type: watch.Deleted, Object: o})
		}
	}
	return deletions, changes
}

package bed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// State is what a consumer knows from one list and the events since. It is not safe for concurrent use.
type State struct {
	// Version is where the consumer would resume.
	Version string

	objects map[string]identity
	// justDeleted holds the UIDs deleted at Version: a resume there may replay their events.
	justDeleted map[string]bool
}

type identity struct{ uid, version string }

// NewState returns the state after a list.
func NewState(list List) *State {
	s := &State{Version: list.Metadata.ResourceVersion, objects: map[string]identity{}, justDeleted: map[string]bool{}}
	for _, item := range list.Items {
		s.objects[item.Key()] = identity{item.UID, item.ResourceVersion}
	}
	return s
}

// Apply takes in an event. It returns an error if the version went backwards, if an object that
// the consumer wasn't given is modified or deleted, or if one that it holds is added.
func (s *State) Apply(event Event) error {
	if event.Type == Error {
		return nil
	}
	object, before := event.Object, s.Version
	if object.ResourceVersion != before {
		clear(s.justDeleted)
	}
	s.Version = object.ResourceVersion
	held, holds := s.objects[object.Key()]
	given := holds && held.uid == object.UID

	switch event.Type {
	case Added, Modified:
		s.objects[object.Key()] = identity{object.UID, object.ResourceVersion}
	case Deleted:
		given = given || s.justDeleted[object.UID]
		s.justDeleted[object.UID] = true
		delete(s.objects, object.Key())
	}

	switch {
	case older(s.Version, before):
		return fmt.Errorf("%v came after version %s", event, before)
	case event.Type == Added && holds:
		return fmt.Errorf("%v came for an object that the consumer holds, at version %s", event, held.version)
	case (event.Type == Modified || event.Type == Deleted) && !given:
		return fmt.Errorf("%v came for UID %s, which the consumer wasn't given", event, object.UID)
	}
	return nil
}

// older compares versions if both are numbers.
func older(a, b string) bool {
	x, errA := strconv.ParseUint(a, 10, 64)
	y, errB := strconv.ParseUint(b, 10, 64)
	return errA == nil && errB == nil && x < y
}

// Diff returns nil if the state has the same names, UIDs and versions as a list, and otherwise says how they differ.
func (s *State) Diff(list List) error {
	var differences []string
	listed := NewState(list).objects
	for key, want := range listed {
		if got, holds := s.objects[key]; !holds {
			differences = append(differences, "lacks "+key)
		} else if got != want {
			differences = append(differences, fmt.Sprintf("has %s as %v, not %v", key, got, want))
		}
	}
	for key := range s.objects {
		if _, exists := listed[key]; !exists {
			differences = append(differences, "still has "+key)
		}
	}
	if len(differences) == 0 {
		return nil
	}
	slices.Sort(differences)
	return fmt.Errorf("at version %s, the consumer differs in %d objects: it %s",
		s.Version, len(differences), strings.Join(differences[:min(5, len(differences))], "; "))
}

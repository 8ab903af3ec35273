package doctor

import (
	"context"
	"maps"
	"slices"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// checkNames finds the resources that the settings and the views name, and the cluster lacks.
func (e *exam) checkNames(ctx context.Context, shim Shim) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout/3)
	defer cancel()
	var err error
	if e.names, err = shim.CheckNames(ctx, e.Views); err != nil {
		e.note("settings", "The names of custom resources in the settings are unchecked: "+err.Error())
	}
}

// reportNames makes no fault of a name that another cluster has, since that one is spelt right.
func (e *exam) reportNames(all []*exam) {
	for _, glob := range slices.Sorted(maps.Keys(e.names)) {
		hasIt := func(other *exam) bool {
			err, checked := other.names[glob]
			return checked && err == nil
		}
		if hasIt(e) {
			continue
		}
		level := LevelFault
		if slices.ContainsFunc(all, hasIt) {
			level = LevelNote
		}
		e.add("settings", level, &diagnosis.Fault{
			Kind:  diagnosis.NotFound,
			Cause: e.names[glob].Error(),
			Cure:  "The name has no effect here. Use the plural from `kubectl api-resources`, or install its CRD.",
		}, nil)
	}
}

// Package spelling finds the resource that a user meant.
// A name that matches nothing would leave its setting without effect.
package spelling

import (
	"github.com/hbollon/go-edlib"
)

// longName is the length from which two slips still leave no doubt. Among shorter names, "routes" is two from "roles".
const longName = 12

// nearest returns the known name of which this one looks like a misspelling, or "".
func nearest(name string, known []string) string {
	found, limit := "", 1
	if len(name) >= longName {
		limit = 2
	}
	for _, candidate := range known {
		if d := edlib.OSADamerauLevenshteinDistance(name, candidate); d <= limit {
			found, limit = candidate, d-1
		}
	}
	return found
}

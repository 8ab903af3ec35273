package clientconfig

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/fleet"
	"github.com/watchproxy/watchproxy/internal/mark"
)

// markTimeout is how long the clusters have, all at once, to show their UIDs. A mark does without.
const markTimeout = 3 * time.Second

// markClusters finds the mark of each entry. It returns the entries with an error in those that can have none.
func (r *rendering) markClusters(ctx context.Context, entries []fleet.Entry) []fleet.Entry {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	entries, marks := slices.Clone(entries), make([]mark.Mark, len(entries))
	var all sync.WaitGroup
	for i, entry := range entries {
		if entry.Err != nil {
			continue
		}
		c, err := cluster.New(entry.Spec(), cluster.Options{})
		if entries[i].Err = err; err == nil {
			all.Go(func() {
				defer c.Close()
				marks[i] = c.Mark(ctx)
			})
		}
	}
	all.Wait()
	r.marks = map[string]mark.Mark{}
	for i, entry := range entries {
		r.marks[entry.Name] = marks[i]
	}
	return entries
}

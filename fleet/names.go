package fleet

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Load reads the sources once, and returns the entries that a new Reconciler would serve, sorted by name.
func Load(sources ...Source) ([]Entry, error) { return (&names{sources: sources}).load() }

// names gives each name to one entry, and never guesses between two. The entry that is served under a
// name keeps it. Otherwise the earliest source gets it, or nobody if that source has the name twice.
type names struct {
	sources []Source
	holders map[string]claimant
}

// claimant identifies an entry from one load to the next.
type claimant struct {
	source int
	origin string
}

type claim struct {
	claimant
	entry Entry
}

func (n *names) load() ([]Entry, error) {
	var errs []error
	claims := map[string][]claim{}
	for i, source := range n.sources {
		entries, err := source.Load()
		errs = append(errs, err)
		for _, e := range entries {
			claims[e.Name] = append(claims[e.Name], claim{claimant{i, e.Origin}, e})
		}
	}
	var entries []Entry
	holders := map[string]claimant{}
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		winner, err := n.decide(name, claims[name])
		errs = append(errs, err)
		entries = append(entries, winner.entry)
		if winner.entry.Err == nil {
			holders[name] = winner.claimant
		}
	}
	n.holders = holders
	return entries, errors.Join(errs...)
}

// decide takes claims in the order of their sources. Its error names a clash that the winner is served despite.
func (n *names) decide(name string, claims []claim) (claim, error) {
	if len(claims) == 1 {
		return claims[0], nil
	}
	clash := fmt.Errorf("%s and %s both want the name %q: rename one", claims[0].origin, claims[1].origin, name)
	holder, held := n.holders[name]
	for _, c := range claims {
		if held && c.claimant == holder {
			return c, diagnosis.BadKubeconfig(fmt.Errorf("%w; its last good state stays in use", clash))
		}
	}
	if claims[0].source != claims[1].source {
		return claims[0], diagnosis.BadKubeconfig(clash)
	}
	return claim{entry: Entry{Name: name, Err: diagnosis.BadKubeconfig(clash)}}, nil
}

package fleet

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// Load reads the sources once, and returns the entries that a new Reconciler would serve, sorted by name.
func Load(sources ...Source) ([]Entry, error) { return (&names{sources: sources}).load() }

// names gives each name to one entry, and never guesses between two. The entry that is served under a
// name keeps it. Otherwise the earliest source gets it, or nobody if that source has the name twice.
// A cluster from a Secret that does not get its name is served under the Secret's.
type names struct {
	sources []Source
	holders map[string]claimant
	// reserved has each name that has been served, with its first holder, and each that Secrets have clashed over,
	// with nobody. No other Secret ever gets it: what was printed for that name would lead there.
	reserved map[string]claimant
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
	if n.reserved == nil {
		n.reserved = map[string]claimant{}
	}
	var errs []error
	claims := map[string][]claim{}
	for i, source := range n.sources {
		entries, err := source.Load()
		errs = append(errs, err)
		for _, e := range entries {
			claims[e.Name] = append(claims[e.Name], claim{claimant{i, e.Origin}, e})
		}
	}
	errs = append(errs, n.renameSecrets(claims))
	var entries []Entry
	holders := map[string]claimant{}
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		winner, err := n.decide(name, claims[name])
		errs = append(errs, err)
		entries = append(entries, winner.entry)
		if winner.entry.Err == nil {
			holders[name] = winner.claimant
			n.reserve(name, winner.claimant)
		}
	}
	n.holders = holders
	return entries, errors.Join(errs...)
}

func (n *names) reserve(name string, to claimant) {
	if _, isReserved := n.reserved[name]; !isReserved {
		n.reserved[name] = to
	}
}

func (n *names) holds(name string, c claim) bool {
	holder, held := n.holders[name]
	if !held && c.entry.secretName != "" { // a Secret that comes back gets its name again
		holder, held = n.reserved[name]
	}
	return held && holder == c.claimant
}

// decide takes claims in the order of their sources. Its error names a clash that the winner is served despite.
func (n *names) decide(name string, claims []claim) (claim, error) {
	if len(claims) == 1 {
		return claims[0], nil
	}
	clash := fmt.Errorf("%s and %s both want the name %q: rename one", claims[0].origin, claims[1].origin, name)
	for _, c := range claims {
		if n.holds(name, c) {
			return c, diagnosis.BadKubeconfig(fmt.Errorf("%w; its last good state stays in use", clash))
		}
	}
	if claims[0].source != claims[1].source {
		return claims[0], diagnosis.BadKubeconfig(clash)
	}
	return claim{entry: Entry{Name: name, Err: diagnosis.BadKubeconfig(clash)}}, nil
}

// renameSecrets moves each claim from a Secret that must give way to the Secret's own name. Its cluster is then
// still reached by its URL, and still counts when two clusters claim one URL.
func (n *names) renameSecrets(claims map[string][]claim) error {
	var errs []error
	var renamed []claim
	var all []claim
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		all = append(all, claims[name]...)
	}
	for i, c := range all {
		if c.entry.secretName == "" || c.entry.secretName == c.entry.Name || n.holds(c.entry.Name, c) {
			continue
		}
		if givesWay, err := n.mustGiveWay(i, all); givesWay {
			renamed, errs = append(renamed, c), append(errs, err)
		}
	}
	for _, c := range renamed {
		name := c.entry.Name
		claims[name] = slices.DeleteFunc(claims[name], func(other claim) bool { return other.claimant == c.claimant })
		if len(claims[name]) == 0 {
			delete(claims, name)
			n.reserve(name, claimant{})
		}
		c.entry.Name = c.entry.secretName
		claims[c.entry.Name] = append(claims[c.entry.Name], c)
	}
	return errors.Join(errs...)
}

// mustGiveWay reports whether the claim at index i, which is a Secret's, can't have its name. The error says why,
// unless the name leads to the same cluster anyway.
func (n *names) mustGiveWay(i int, all []claim) (bool, error) {
	c := all[i]
	servedAs := fmt.Sprintf("%s is served as %q, because its name %q", c.origin, c.entry.secretName, c.entry.Name)
	for j, rival := range all {
		switch {
		case i == j || !n.givesWay(c, rival, j < i):
		case sameCluster(c.entry, rival.entry):
			return true, nil
		default:
			return true, fmt.Errorf("%s clashes with %q of %s", servedAs, rival.entry.Name, rival.origin)
		}
	}
	if first, isReserved := n.reserved[c.entry.Name]; isReserved && first != c.claimant {
		return true, fmt.Errorf("%s was another's too; after a restart it gets that name", servedAs)
	}
	return false, nil
}

// givesWay reports whether a Secret's claim, which does not hold its name, must leave that to a rival or to nobody.
func (n *names) givesWay(c, rival claim, rivalIsEarlier bool) bool {
	a, b := c.entry, rival.entry
	switch {
	case a.Name != b.Name && !isUnder(a.Name, b.Name) && !isUnder(b.Name, a.Name):
		return false
	case b.secretName == "" || n.holds(b.Name, rival):
		return true
	case a.Name != b.Name:
		return isUnder(a.Name, b.Name)
	case a.Err != nil || b.Err != nil: // a bad Secret costs a good one nothing
		return a.Err != nil
	}
	return rivalIsEarlier || !sameCluster(a, b)
}

// isUnder reports whether a name would take some of another's paths, as prod/metrics would from prod.
func isUnder(name, other string) bool {
	return len(name) > len(other) && name[len(other)] == '/' && strings.HasPrefix(name, other)
}

// sameCluster reports whether two entries plainly mean one cluster, as Argo CD's and Cluster API's Secrets often do.
func sameCluster(a, b Entry) bool {
	return a.Config != nil && b.Config != nil && a.Config.Host == b.Config.Host &&
		a.Config.Proxy == nil && b.Config.Proxy == nil && bytes.Equal(a.Config.CAData, b.Config.CAData)
}

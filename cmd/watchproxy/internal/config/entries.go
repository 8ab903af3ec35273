package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/hbollon/go-edlib"

	"github.com/watchproxy/watchproxy/settings"
)

// Cluster returns the settings under a cluster's name, or else those of the top level.
func (o *Options) Cluster(name string) settings.Cluster {
	if own, ok := o.clusters[name]; ok {
		return own
	}
	return o.everyCluster
}

// ClusterAmong is Cluster for one of the served clusters. An entry that looks misspelt can't always be refused,
// since its cluster may be yet to come. Until then the cluster that it resembles caches no more than it allows.
func (o *Options) ClusterAmong(name string, served []string) settings.Cluster {
	c := o.Cluster(name)
	for _, entry := range slices.Sorted(maps.Keys(o.clusters)) {
		if !slices.Contains(served, entry) && o.resembles(entry, name) {
			c = stricter(c, o.clusters[entry])
		}
	}
	return c
}

// resembles reports whether an entry may be meant for a cluster. Names that differ in a number, as a fleet's do,
// are different clusters.
func (o *Options) resembles(entry, cluster string) bool {
	_, hasOwn := o.clusters[cluster]
	digits := func(name string) []string {
		return strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsDigit(r) })
	}
	return !hasOwn && isSlip(entry, cluster) && slices.Equal(digits(entry), digits(cluster))
}

// isSlip reports whether two names differ only by case and by one letter that is added, lost, changed or swapped.
func isSlip(a, b string) bool {
	return edlib.OSADamerauLevenshteinDistance(strings.ToLower(a), strings.ToLower(b)) <= 1
}

// stricter returns c, with no sharing that other rules out.
func stricter(c, other settings.Cluster) settings.Cluster {
	if other.Mode == settings.ModeForward {
		c.Mode = settings.ModeForward
	}
	c.NoCache = slices.Concat(c.NoCache, other.NoCache)
	c.CacheSecrets = c.CacheSecrets && other.CacheSecrets
	c.Assume, c.SessionReads = common(c.Assume, other.Assume), common(c.SessionReads, other.SessionReads)
	c.ShareAtOnce = c.ShareAtOnce || other.ShareAtOnce
	c.ReadTTL = min(c.ReadTTL, other.ReadTTL)
	c.AuthorizationTTL = min(c.AuthorizationTTL, other.AuthorizationTTL)
	c.RBACDecisionTTL = min(c.RBACDecisionTTL, other.RBACDecisionTTL)
	return c
}

func common(a, b []string) []string {
	return slices.DeleteFunc(slices.Clone(a), func(item string) bool { return !slices.Contains(b, item) })
}

// CheckServed returns an error if the options name a cluster that is not served.
func (o *Options) CheckServed(served []string) error {
	if o.DefaultCluster != "" && !slices.Contains(served, o.DefaultCluster) {
		return fmt.Errorf("default-cluster %q is not served; the served clusters are %q", o.DefaultCluster, served)
	}
	for _, entry := range slices.Sorted(maps.Keys(o.clusters)) {
		if slices.Contains(served, entry) {
			continue
		}
		hint := fmt.Sprintf("the served clusters are %q", served)
		if i := slices.IndexFunc(served, func(name string) bool { return o.resembles(entry, name) }); i >= 0 {
			hint += fmt.Sprintf("; did you mean %q?", served[i])
		}
		return fmt.Errorf("config file %s has settings for cluster %q, which is not served; %s", o.ConfigFile, entry, hint)
	}
	return nil
}

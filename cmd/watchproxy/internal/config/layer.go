package config

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// layer is what one source sets: each flag's values, as text.
type layer map[string][]string

// restrictions are the lists that each layer adds to. Replacing one would lift what a lower layer has ruled out.
var restrictions = []string{"no-cache", "hide", "disable-shim"}

// apply sets each flag of the set from the merged layers.
func apply(set *pflag.FlagSet, layers ...layer) error {
	merged := layer{}
	for _, l := range layers {
		merged.overlay(l)
	}
	// Whoever has tightened the one bound, perhaps before the other existed, means it for open watches too.
	if merged["rbac-decision-ttl"] == nil {
		merged["rbac-decision-ttl"] = merged["authorization-ttl"]
	}
	for _, name := range names(set) {
		for _, value := range merged[name] {
			if err := set.Set(name, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// overlay lets a higher layer win. It adds to a restriction, which only an empty list lifts.
func (l layer) overlay(higher layer) {
	if isEmptyList(higher["no-cache"]) {
		l["cache-secrets"] = []string{"true"}
	}
	for name, texts := range higher {
		if slices.Contains(restrictions, name) && !isEmptyList(texts) {
			texts = slices.Concat(l[name], texts)
		}
		l[name] = texts
	}
}

func isEmptyList(texts []string) bool {
	return len(texts) > 0 && strings.Trim(strings.Join(texts, ""), ", ") == ""
}

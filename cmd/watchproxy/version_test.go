package main

import "testing"

func TestOnlyTheBuildOfATagPassesForARelease(t *testing.T) {
	for recorded, want := range map[string]string{
		"v0.9.1":                             "v0.9.1",
		"v0.9.1+dirty":                       "v0.9.1+dirty",
		"v0.0.0-20270101220121-3104a8b0f1c2": sourceVersion + "+3104a8b0f1c2",
		"v0.2.1-0.20270101220121-3104a8b0f1c2+dirty": sourceVersion + "+3104a8b0f1c2.dirty",
		"(devel)": sourceVersion + "+unknown",
		"":        sourceVersion + "+unknown",
	} {
		if got := releaseOf(recorded); got != want {
			t.Errorf("a build that Go calls %q is %q, want %q", recorded, got, want)
		}
	}
}

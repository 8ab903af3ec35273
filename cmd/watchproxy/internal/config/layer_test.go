package config

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/settings"
)

func neverCached(c settings.Cluster) string {
	var names []string
	for _, name := range []string{"nodes", "pods", "secrets"} {
		if c.NeverCaches(schema.GroupResource{Resource: name}) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func TestNoCacheAddsUpUntilItIsLifted(t *testing.T) {
	for _, c := range []struct{ file, flags, want string }{
		{"{}", "", "secrets"},
		{"{}", "--no-cache=pods", "pods secrets"},
		{"{}", "--no-cache=pods --cache-secrets", "pods"},
		{"{}", "--no-cache=secrets --cache-secrets", "secrets"},
		{"{}", "--no-cache=", ""},
		{"no-cache: []", "", ""},
		{"no-cache: []", "--cache-secrets=false", "secrets"},
		{"no-cache: [pods]", "--no-cache=nodes", "nodes pods secrets"},
		{"{no-cache: [], cache-secrets: false}", "", "secrets"},
		{"{no-cache: [pods], clusters: {a: {no-cache: [nodes]}}}", "", "nodes pods secrets"},
		{"{no-cache: [pods], clusters: {a: {no-cache: []}}}", "", ""},
		{"{no-cache: [], clusters: {a: {no-cache: [pods]}}}", "", "pods"},
		{"{no-cache: [], clusters: {a: {cache-secrets: false}}}", "", "secrets"},
		{"clusters: {a: {no-cache: [pods]}}", "--no-cache=nodes", "nodes pods secrets"},
		{"clusters: {a: {cache-secrets: true}}", "", ""},
		{"clusters: {b: {cache-secrets: true}}", "", "secrets"},
	} {
		got := resolve(t, c.file, strings.Fields(c.flags)...).Cluster("a")
		equal(t, c.file+" "+c.flags, neverCached(got), c.want)
	}
}

func TestAClusterAddsToTheRestrictionsAndReplacesOtherLists(t *testing.T) {
	c := resolve(t, `{disable-shim: health, session-reads: pods, hide: pods,
  clusters: {a: {disable-shim: version, session-reads: nodes, hide: []}}}`).Cluster("a")
	equal(t, "disable-shim", c.Shim.Disabled, []string{"health", "version"})
	equal(t, "session-reads", c.SessionReads, settings.Resources{"nodes"})
	equal(t, "hide", c.Shim.Hide, nil)
}

func TestEveryListOfResourcesRefusesAMisspelling(t *testing.T) {
	for _, file := range []string{
		"no-cache: [pods, sercets]", "session-reads: sercets", "poll: sercets", "clusters: {a: {hide: sercets}}",
		"views: {a: {label-selectors: {sercets: b}}}", "views: {a: {field-selectors: {sercets: b=c}}}",
	} {
		if _, _, err := parse(t, file); err == nil || !strings.Contains(err.Error(), `did you mean "secrets"?`) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestAMisspeltEntryStillRestrictsTheClusterThatItResembles(t *testing.T) {
	o := resolve(t, `{session-reads: pods, clusters: {edge-2: {mode: forward},
  prdo: {mode: forward, no-cache: pods, cache-secrets: true, session-reads: nodes, assume: rbac-only}}}`)
	served := []string{"prod", "edge-1"}
	prod := o.ClusterAmong("prod", served)
	equal(t, "the mode", prod.Mode, settings.ModeForward)
	equal(t, "what is never cached", neverCached(prod), "pods secrets")
	equal(t, "what is loosened", len(prod.Assume)+len(prod.SessionReads), 0)
	equal(t, "another of a fleet", o.ClusterAmong("edge-1", served), o.Cluster("other"))
	equal(t, "once the entry's own is served", o.ClusterAmong("prod", []string{"prod", "prdo"}), o.Cluster("other"))
	if err := o.CheckServed([]string{"prod", "edge-2"}); err == nil || !strings.Contains(err.Error(), `mean "prod"?`) {
		t.Errorf("got %v", err)
	}
}

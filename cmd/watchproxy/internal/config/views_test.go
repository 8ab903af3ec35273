package config

import (
	"os"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/settings"
)

func TestTheManualsViewsAreRead(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/views.md")
	if err != nil {
		t.Fatal(err)
	}
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	equal(t, "the views", resolve(t, example).Views, map[string]settings.View{
		"team-a": {
			NamespaceSelector: "team=a", FieldSelectors: map[string]string{"secrets": "type!=helm.sh/release.v1"},
			Drop: []string{"metadata.managedFields"},
		},
		"shop": {
			Namespaces:     []string{"shop", "checkout"},
			LabelSelectors: map[string]string{"pods": "tier=web", "*.apps": "!canary"},
		},
	})
}

func TestABadViewGetsOneLineThatNamesTheFault(t *testing.T) {
	for views, want := range map[string]string{
		"[a]":                                  "views: line 1: want KEY: VALUE",
		"{a: {}, a: {}}":                       `"a" already defined`,
		"{a: }":                                `view "a": line 1: it is empty`,
		"{mine: {}}":                           "built-in",
		"{A/b: {}}":                            "lower-case letters",
		"{a: {namespace: b}}":                  `"namespace": unknown key`,
		"{a: {namespaces: []}}":                "it is empty",
		"{a: {namespaces: }}":                  "it is empty",
		"{a: {namespaces: ['b*']}}":            `"b*" is not a namespace's name`,
		"{a: {namespace-selector: ' '}}":       "it is empty",
		"{a: {namespace-selector: b c}}":       "namespace-selector: ",
		"{a: {namespace-selector: {team: b}}}": "want a single value",
		"{a: {namespace-selector: !b }}":       "put the value in quotes",
		"{a: {label-selectors: b=c}}":          "a selector for each resource",
		"{a: {label-selectors: {'a[': b=c}}}":  "a[",
		"{a: {field-selectors: {pods: b}}}":    `field-selectors: "pods"`,
		"{a: {field-selectors: {pods: ','}}}":  "the selector is empty",
		"{a: {drop: [status]}}":                "only metadata.managedFields",

		"{a: {label-selectors: {secret: b}}}":           "want the plural",
		"{a: {label-selectors: {'pods,secrets': b}}}":   "a key of its own",
		"{a: {label-selectors: {jobs.v1.batch: b}}}":    "leave the version out",
		"{a: {namespaces: b, namespace-selector: c=d}}": "exclude each other",
		"{}\nclusters: {a: {views: {}}}":                "move it to the top level",
	} {
		_, _, err := parse(t, "views: "+views)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %v, want one line with %q", views, err, want)
		}
	}
}

package config

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func manual(t *testing.T) string {
	content, err := os.ReadFile("../../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestTheManualHasEveryFlagOfServeWithItsDefault(t *testing.T) {
	_, reference, _ := strings.Cut(manual(t), "\n## Flags\n")
	reference, _, _ = strings.Cut(reference, "\n## ")
	forAll, _, _ := strings.Cut(reference, "\n### Per cluster")
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `--([a-z0-9-]+)[^`]*` \\| (?:`([^`]*)`)?").FindAllStringSubmatch(reference, -1) {
		documented[row[1]] = row[2]
		if strings.Contains(forAll, row[0]) == slices.Contains(perCluster, row[1]) {
			t.Errorf("--%s is in the wrong section", row[1])
		}
	}
	want := map[string]string{}
	defaults().flags().VisitAll(func(flag *pflag.Flag) {
		want[flag.Name] = flag.DefValue
	})
	equal(t, "flags and defaults", documented, want)
}

func TestTheManualsConfigFileIsValid(t *testing.T) {
	_, example, _ := strings.Cut(manual(t), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	if len(resolve(t, example).clusters) == 0 {
		t.Error("the example has no settings per cluster")
	}
}

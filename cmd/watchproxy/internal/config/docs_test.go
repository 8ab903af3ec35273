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
	documented := map[string]string{}
	rows := regexp.MustCompile("(?m)^\\| `--([a-z0-9-]+)[^`]*` \\| (?:`([^`]*)`)?")
	for section := range strings.SplitSeq(reference, "\n### ") {
		title, _, _ := strings.Cut(section, "\n")
		for _, row := range rows.FindAllStringSubmatch(section, -1) {
			documented[row[1]] = row[2]
			if strings.HasSuffix(title, "per cluster") != slices.Contains(perCluster, row[1]) {
				t.Errorf("--%s does not belong under %q", row[1], title)
			}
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

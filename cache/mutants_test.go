//go:build mutants

package cache

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// TestSimulationCatchesEachBrokenRule builds the cache with one rule broken at a time. `make mutants` runs it.
func TestSimulationCatchesEachBrokenRule(t *testing.T) {
	const gap, history, match = "internal/store/gap.go", "internal/store/history.go", "internal/store/match.go"
	for _, mutant := range []struct{ rule, file, right, wrong string }{
		{"deletions are stamped with the old head", gap, "log(gapDeletion, z.Version, old, nil)", "log(gapDeletion, z.Version+1, old, nil)"},
		{"deletions come first", history, "e.kind != gapChange:", "(e.kind != gapDeletion || e.new == nil):"},
		{"selector exits are deletions", gap, "Get(o); held {", "Get(o); held && false {"},
		{"an old UID is deleted", gap, "!listed || uid != old.UID", "!listed || uid == \"\""},
		{"changes come in version order", gap, "\tSortByVersion(changed)\n", ""},
		{"unchanged objects send nothing", gap, "case o.Version > z.Version:", "case true:"},
		{"a resume at the old head replays the difference", history, " && h.entries[next].kind != gapDeletion", ""},
		{"an arriving version inside a gap isn't served", history, "gap.from < version && version < gap.to", "gap.from > gap.to"},
		{"a waiting version inside a gap isn't served", "internal/store/readers.go", "!s.log.covers(c.version)", "false"},
		{"a resume at a shared version replays it", history, "changes > 1", "changes < 0"},
		{"a cut among deletions of one version loses none", "../internal/kube/position.go", "!p.Whole() && version > 1", "false"},
		{"no list is made amid deletions of one version", "internal/lister/pager.go", "case snapshot.Midway:", "case false:"},
		{"a watcher that moves amid them loses none", "internal/watcher/cursor.go", "version), midway...)", "version), midway[:0]...)"},
		{"no bookmark passes over them", "internal/store/readers.go", "wholeVersion(s.head, s.midway)", "s.head"},
		{"a rewind ends the stream", "internal/stream/verifier.go", "current < known", "current < known && false"},
		{"every way back to a list passes a wait", "internal/stream/life.go", "l.pause = decided.pause", "l.pause = 0"},
		{"the drift check finds a lost event", "internal/stream/drift.go", "case difference == nil ||", "case true ||"},
		{"a comparison counts what is missing", match, "case common < len(listed.Versions), common", "case common"},
		{"a comparison counts what is left over", match, ", common < len(snapshot.Objects):", ":"},
		{"a stream that stops gives its memory back", "internal/store/store.go", "Charge(-s.bytes - s.log.bytes)", "Charge(-s.bytes)"},
	} {
		t.Run(mutant.rule, func(t *testing.T) {
			t.Parallel()
			overlay := overlayFor(t, mutant.file, mutant.right, mutant.wrong)
			output, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-run", "ConvergesOrIsTold", ".").CombinedOutput()
			caught := regexp.MustCompile(`seed \d+: .*`).Find(output)
			if caught == nil {
				t.Fatalf("the simulation didn't notice:\n%s", output)
			}
			t.Logf("%s", caught)
		})
	}
}

func overlayFor(t *testing.T, file, right, wrong string) string {
	t.Helper()
	code, err := os.ReadFile(file)
	if err != nil || strings.Count(string(code), right) != 1 {
		t.Fatalf("%s must have %q once: %v", file, right, err)
	}
	broken, overlay := filepath.Join(t.TempDir(), "broken.go"), filepath.Join(t.TempDir(), "overlay.json")
	description, _ := json.Marshal(struct{ Replace map[string]string }{map[string]string{file: broken}})
	for path, content := range map[string][]byte{broken: []byte(strings.Replace(string(code), right, wrong, 1)), overlay: description} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return overlay
}

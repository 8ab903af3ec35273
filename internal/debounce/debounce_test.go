package debounce

import (
	"strings"
	"testing"
)

func TestContentIsUsedOnceTwoReadingsAgree(t *testing.T) {
	for readings, want := range map[string]string{
		"a a":             "a a",
		"a b b":           "a a b",
		"a b a a":         "a a a a",
		"a b c c":         "a a a c",
		"a b c d e f g g": "a a a a a ! ! g",
	} {
		var content Content
		var used []string
		for reading := range strings.FieldsSeq(readings) {
			settled, err := content.Observe([]byte(reading))
			if err != nil {
				settled = []byte("!")
			}
			used = append(used, string(settled))
		}
		if got := strings.Join(used, " "); got != want {
			t.Errorf("%s: got %s, want %s", readings, got, want)
		}
	}
}

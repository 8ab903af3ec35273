package statusview

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/watchproxy/watchproxy/status"
)

// The periods of a status.Count.
func lastMinute(c status.Count) uint64 { return c.Minute }
func sinceStart(c status.Count) uint64 { return c.Total }

// printable quotes text that could break a row or steer the terminal.
func printable(cell string) string {
	if strings.ContainsFunc(cell, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(cell)
	}
	return cell
}

func number[T int | uint64](n T) string { return fmt.Sprint(n) }

func ago(then, now time.Time) string {
	if then.IsZero() {
		return "<never>"
	}
	return duration.HumanDuration(max(now.Sub(then), 0)) + " ago"
}

func size(bytes int64) string {
	for _, unit := range []string{"", "Ki", "Mi"} {
		if bytes < 10<<10 {
			return fmt.Sprint(bytes, unit)
		}
		bytes >>= 10
	}
	return fmt.Sprint(bytes, "Gi")
}

func byteSize(bytes int64) string { return size(bytes) + "B" }

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// latency takes zero for a period with no request.
func latency(d time.Duration) string {
	switch {
	case d == 0:
		return "-"
	case d < time.Second:
		return fmt.Sprintf("%gms", float64(d)/float64(time.Millisecond))
	default:
		return fmt.Sprintf("%gs", d.Seconds())
	}
}

// wrap breaks a text between its words. A word that is too long stays whole, so that it can be copied.
func wrap(text string, width int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

var digits = regexp.MustCompile(`\d+`)

// naturalKey sorts prod-2 before prod-10.
func naturalKey(text string) string {
	return digits.ReplaceAllStringFunc(text, func(n string) string { return fmt.Sprintf("%020s", n) })
}

func sortNaturally(rows [][]string) {
	keys := make(map[*string]string, len(rows))
	for _, row := range rows {
		keys[&row[0]] = naturalKey(strings.Join(row, "\t"))
	}
	slices.SortFunc(rows, func(a, b []string) int { return strings.Compare(keys[&a[0]], keys[&b[0]]) })
}

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// sub begins a line that belongs to the one above it.
const sub = "↳ "

// line is one measured quantity.
type line struct {
	work   string
	unit   unit
	values map[subject]float64
	// required is empty for what is only measured.
	required string
	holds    bool
	charted  bool
}

func newLine[R any](work string, u unit, results map[subject]R, pick func(R) float64) line {
	l := line{work: work, unit: u, values: map[subject]float64{}}
	for subject, result := range results {
		l.values[subject] = pick(result)
	}
	return l
}

func (l *line) require(text string, holds bool) { l.required, l.holds = text, holds }

func (l *line) ours() float64 { return l.values[watchproxy] }

// gain is how many times less watchproxy takes than the API server.
func (l *line) gain() float64 { return l.values[direct] / l.ours() }

func (l *line) cell(s subject) string {
	value, measured := l.values[s]
	if !measured {
		return ""
	}
	text, base := l.unit.format(value), l.values[direct]
	switch ratio := base / value; {
	case s == direct || !l.unit.compared || !finite(ratio) || ratio <= 0 || math.Abs(ratio-1) < 0.005:
		return text
	case ratio > 1:
		return fmt.Sprintf("%s (%s less)", text, factor.format(ratio))
	default:
		return fmt.Sprintf("%s (%s more)", text, factor.format(1/ratio))
	}
}

// table has a column for each subject that some line has measured.
func table(lines []line) string {
	subjects := slices.DeleteFunc(slices.Clone(everybody), func(s subject) bool {
		return !slices.ContainsFunc(lines, func(l line) bool { return l.cell(s) != "" })
	})
	var out strings.Builder
	out.WriteString("| work |")
	for _, s := range subjects {
		fmt.Fprintf(&out, " %s |", s)
	}
	fmt.Fprintf(&out, "\n|---|%s\n", strings.Repeat("--:|", len(subjects)))
	for _, l := range lines {
		cells := []string{l.work}
		for _, s := range subjects {
			cells = append(cells, l.cell(s))
		}
		fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
	}
	return out.String()
}

// shortfalls lists the lines that miss what is required of them, each under its whole name.
func shortfalls(lines []line) string {
	var out strings.Builder
	var above string
	for _, l := range lines {
		work, isPart := strings.CutPrefix(l.work, sub)
		if isPart {
			work = above + "; " + work
		} else {
			above = work
		}
		if l.required != "" && !l.holds {
			fmt.Fprintf(&out, "- %s: %s, but should be %s\n", work, l.cell(watchproxy), l.required)
		}
	}
	return cmp.Or(out.String(), "None.\n")
}

// unit prints values in the largest of its steps that they reach.
type unit struct {
	steps []step
	// compared units get a ratio to the API server.
	compared bool
}

type step struct {
	size   float64
	suffix string
}

var (
	seconds   = unit{[]step{{1e-6, " µs"}, {1e-3, " ms"}, {1, " s"}}, true}
	bytesUnit = unit{[]step{{1, " B"}, {1 << 10, " KiB"}, {1 << 20, " MiB"}}, true}
	percent   = unit{steps: []step{{0.01, "%"}}}
	factor    = unit{steps: []step{{1, "×"}}}
	number    = unit{steps: []step{{1, ""}}}
)

// format keeps three digits, or all that come before the point.
func (u unit) format(value float64) string {
	if !finite(value) {
		return "n/a"
	}
	chosen := u.steps[0]
	for _, s := range u.steps {
		if value >= s.size {
			chosen = s
		}
	}
	if value /= chosen.size; math.Abs(value) >= 100 {
		return commas(int(math.Round(value))) + chosen.suffix
	}
	return strconv.FormatFloat(value, 'g', 3, 64) + chosen.suffix
}

func finite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

func commas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}

// medianLines takes the same lines from several rounds, and gives each figure its median.
func medianLines(rounds [][]line) []line {
	lines := rounds[0]
	for i, l := range lines {
		for s := range l.values {
			var samples []float64
			for _, round := range rounds {
				samples = append(samples, round[i].values[s])
			}
			l.values[s] = quantile(samples, 0.5)
		}
	}
	return lines
}

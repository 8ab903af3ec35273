package bed

import (
	"slices"
	"strconv"
	"strings"
)

// Metrics is a page in Prometheus's text format.
type Metrics string

// Sum adds up the series of a metric that have all the labels, each given as "name=value". Of none, it is zero.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for line := range strings.Lines(string(m)) {
		rest, ok := strings.CutPrefix(line, name)
		if !ok || !strings.HasPrefix(rest, "{") && !strings.HasPrefix(rest, " ") {
			continue
		}
		lacks := func(label string) bool {
			key, value, _ := strings.Cut(label, "=")
			pair := key + "=" + strconv.Quote(value)
			return !strings.Contains(rest, "{"+pair) && !strings.Contains(rest, ","+pair)
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(rest[strings.LastIndexByte(rest, ' '):]), 64)
		if err == nil && !slices.ContainsFunc(labels, lacks) {
			sum += value
		}
	}
	return sum
}

// OpenWatches counts the open watches of a resource in an API server's metrics.
func (m Metrics) OpenWatches(resource string) int {
	return int(m.Sum("apiserver_longrunning_requests", "verb=WATCH", "resource="+resource))
}

package admin

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// withUpstreamLabel repeats the label cluster as upstream, which the shipped alerts and dashboard use.
// Many a Prometheus has a label cluster of its own, for where it runs, and that one overwrites or renames ours.
func withUpstreamLabel(metrics prometheus.Gatherer) prometheus.GathererFunc {
	return func() ([]*dto.MetricFamily, error) {
		families, err := metrics.Gather()
		for _, family := range families {
			for _, series := range family.Metric {
				at := slices.IndexFunc(series.Label, func(l *dto.LabelPair) bool { return l.GetName() == "cluster" })
				if at < 0 {
					continue
				}
				// The slice is the collector's own.
				series.Label = append(slices.Clone(series.Label), &dto.LabelPair{Name: new("upstream"), Value: series.Label[at].Value})
				slices.SortFunc(series.Label, func(a, b *dto.LabelPair) int { return strings.Compare(a.GetName(), b.GetName()) })
			}
		}
		return families, err
	}
}

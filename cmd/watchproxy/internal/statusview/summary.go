package statusview

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/watchproxy/watchproxy/status"
)

const (
	// summaryWidth fits any terminal, also where the output is none, as under `kubectl exec`.
	summaryWidth = 80
	// maxNamed is how many problems the summary names.
	maxNamed = 3
	// fullPercent of its limit is where memory needs attention.
	fullPercent = 90
)

// Summarize says whether a proxy is healthy and whether it helps, for `watchproxy status` and for the page.
func Summarize(report status.Report) []status.Finding {
	b, found := balanceOf(report.Clusters), problems(report)
	bytes := func(n uint64) string { return byteSize(int64(n)) }
	return []status.Finding{
		health(report, found),
		saving("Watches", "%s open, %s at the cluster", uint64(b.Watches), uint64(b.UpstreamWatches), number),
		saving("Requests", "%s since the start, %s to the cluster", b.Requests.Total, b.UpstreamRequests.Total, number),
		saving("Bytes", "%s since the start, %s from the cluster", b.Bytes.Total, b.UpstreamBytes.Total, bytes),
		memory(report),
		delay(b),
		{Topic: "Advice", Text: advice(report, found, b)},
	}
}

func balanceOf(clusters []status.Cluster) (sum status.Balance) {
	for _, c := range clusters {
		sum = sum.Plus(c.Balance)
	}
	return sum
}

func health(report status.Report, found []problem) status.Finding {
	names := make([]string, len(found))
	for i, p := range found {
		names[i] = p.name
	}
	text := cmp.Or(firstFew(names), "all is well: "+counted(len(report.Clusters), "cluster")+" ready")
	return status.Finding{Topic: "Health", Text: text, Warning: len(found) > 0}
}

func firstFew(problems []string) string {
	if len(problems) > maxNamed {
		return fmt.Sprintf("%s; and %d more", strings.Join(problems[:maxNamed], "; "), len(problems)-maxNamed)
	}
	return strings.Join(problems, "; ")
}

func saving(topic, format string, asked, sent uint64, show func(uint64) string) status.Finding {
	text := fmt.Sprintf(format, show(asked), show(sent))
	if sent > asked {
		return status.Finding{Topic: topic, Text: text + ": " + show(sent-asked) + " extra", Warning: true}
	}
	return status.Finding{Topic: topic, Text: text + ": " + show(asked-sent) + " spared"}
}

func memory(report status.Report) status.Finding {
	text := fmt.Sprintf("%s; the cache has %s", share(report.MemoryBytes, report.MaxMemoryBytes),
		share(report.CacheBytes, report.MaxCacheBytes))
	percent := fullness(report)
	if replicas := answering(report.Replicas); len(replicas) > 1 { // a sum hides the one that is full
		fullest := slices.MaxFunc(replicas, func(a, b status.Replica) int { return cmp.Compare(fullness(*a.Report), fullness(*b.Report)) })
		if percent = fullness(*fullest.Report); percent >= fullPercent {
			text += fmt.Sprintf(", and is fullest on %s, at %d%%", fullest.Name, percent)
		}
	}
	return status.Finding{Topic: "Memory", Text: text, Warning: percent >= fullPercent}
}

func share(used, limit int64) string {
	if limit == 0 {
		return byteSize(used) + ", with no limit"
	}
	return byteSize(used) + " of " + byteSize(limit)
}

// fullness is the cache's percentage of its limit. Go's own figure has garbage in it, and may well stay near its limit.
func fullness(report status.Report) int64 {
	return 100 * report.CacheBytes / max(report.MaxCacheBytes, 1)
}

func delay(b status.Balance) status.Finding {
	text := "no request has been answered"
	if b.Latency != nil {
		text = "answers begin in " + percentiles(b.Latency)
	}
	if b.Added != nil {
		text = "adds " + percentiles(b.Added) + " to a forwarded request; " + text
	}
	return status.Finding{Topic: "Delay", Text: text}
}

// percentiles are those of the last minute, if that had a request.
func percentiles(l status.Latency) string {
	period := lastMinute
	if l.Percentile(50, period) == 0 {
		period = sinceStart
	}
	return fmt.Sprintf("%s (p99 %s)", latency(l.Percentile(50, period)), latency(l.Percentile(99, period)))
}

// PrintSummary writes a heading, and the findings.
func PrintSummary(out io.Writer, view View) error {
	const indent = "           "
	lines := wrap(heading(view.Report), summaryWidth)
	for _, finding := range view.Summary {
		label := "  " + finding.Topic
		if finding.Warning {
			label = "! " + finding.Topic
		}
		for _, text := range wrap(printable(finding.Text), summaryWidth-len(indent)-1) {
			lines, label = append(lines, fmt.Sprintf("%-*s %s", len(indent), label, text)), ""
		}
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func heading(report status.Report) string {
	text := fmt.Sprintf("watchproxy %s, up %s", printable(report.Version), duration.HumanDuration(report.Time.Sub(report.Started)))
	switch {
	case report.Replicas != nil:
		text += ", " + replicaCount(report.Replicas)
	case report.HasPeers:
		text += ". This is one replica: --namespace adds up all."
	}
	return text
}

func replicaCount(replicas []status.Replica) string {
	if answered := len(answering(replicas)); answered < len(replicas) {
		return fmt.Sprintf("%d of %d replicas", answered, len(replicas))
	}
	return counted(len(replicas), "replica")
}

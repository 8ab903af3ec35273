package statusview

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/watchproxy/watchproxy/status"
)

const (
	// maxAgentRunes leaves a user agent's name and version, and keeps the row on a wide terminal.
	maxAgentRunes = 32
	// maxCauses is how many reasons a row names. The JSON has them all.
	maxCauses = 3
)

// Orders are the words for Top.Sort. The first is the default.
func Orders() []string { return []string{"load", "requests", "bytes", "events", "upstream"} }

// Top prints each cluster's balance, and then the consumers of all clusters, the heaviest first.
type Top struct {
	Sort string
	// Total counts from the start, in place of the last minute.
	Total bool
}

func (t Top) of(count status.Count) uint64 {
	if t.Total {
		return sinceStart(count)
	}
	return lastMinute(count)
}

func (t Top) weight(u status.Usage) status.Count {
	switch t.Sort {
	case "requests":
		return u.Requests
	case "bytes":
		return u.Bytes
	case "events":
		return u.Events
	case "upstream":
		return u.Upstream
	default:
		return u.Load
	}
}

// Print writes the tables. With a height above 0 it shows no more clusters than leave room for the consumers.
func (t Top) Print(out io.Writer, view View, height int) error {
	period := "in the last minute"
	if t.Total {
		period = "since the start"
	}
	balances := t.balanceLines(view.Clusters)
	if room := max(1, height/4); height > 0 && len(balances) > room+1 {
		balances = append(balances[:room], fmt.Sprintf("and %d more clusters", len(balances)-room))
	}
	lines := slices.Concat([]string{
		"Asked of the proxy -> sent to the cluster, " + period + ":",
		"CLUSTER\tOPEN-WATCHES\tREQUESTS\tBYTES\tFOR-CONSUMERS\tREVIEWS\tOWN",
	}, balances, []string{
		"", "Consumers, " + period + ":",
		"CLUSTER\tUSER\tAGENT\tWATCHES\tREQUESTS\tBYTES\tEVENTS\tCACHED\tUPSTREAM\tWHY",
	}, t.usageLines(view.Clusters))
	w := tabwriter.NewWriter(out, 6, 4, 2, ' ', 0)
	if _, err := fmt.Fprintln(w, strings.Join(lines, "\n")); err != nil {
		return err
	}
	return w.Flush()
}

func (t Top) balanceLines(clusters []status.Cluster) (lines []string) {
	busiest := slices.SortedStableFunc(slices.Values(clusters), func(a, b status.Cluster) int {
		return cmp.Compare(t.of(b.Balance.Requests), t.of(a.Balance.Requests))
	})
	for _, c := range busiest {
		b := c.Balance
		lines = append(lines, line(c.Name,
			number(b.Watches)+" -> "+number(b.UpstreamWatches),
			number(t.of(b.Requests))+" -> "+number(t.of(b.UpstreamRequests)),
			size(int64(t.of(b.Bytes)))+" -> "+size(int64(t.of(b.UpstreamBytes))),
			number(t.of(b.ForConsumers)), number(t.of(b.Reviews)), number(t.of(b.Own))))
	}
	return lines
}

func (t Top) usageLines(clusters []status.Cluster) (lines []string) {
	type row struct {
		cluster string
		status.Usage
	}
	var rows []row
	for _, c := range clusters {
		for _, u := range c.Top {
			rows = append(rows, row{c.Name, u})
		}
	}
	slices.SortStableFunc(rows, func(a, b row) int {
		x, y := t.weight(a.Usage), t.weight(b.Usage)
		return cmp.Or(cmp.Compare(t.of(y), t.of(x)), cmp.Compare(y.Total, x.Total))
	})
	for _, r := range rows {
		share := "-"
		if requests := t.of(r.Requests); requests > 0 {
			share = fmt.Sprintf("%d%%", 100*t.of(r.Cached)/requests)
		}
		lines = append(lines, line(r.cluster, r.User, shortAgent(r.UserAgent), number(r.Watches),
			number(t.of(r.Requests)), size(int64(t.of(r.Bytes))), number(t.of(r.Events)), share,
			number(t.of(r.Upstream)), t.why(r.Causes)))
	}
	return lines
}

// shortAgent leaves out what client-go adds: the platform, and a commit.
func shortAgent(agent string) string {
	if product, _, found := strings.Cut(agent, " ("); found && strings.Contains(agent, ") kubernetes/") {
		// What follows the commit may be a controller's name.
		_, rest, _ := strings.Cut(agent, ") kubernetes/")
		agent = strings.TrimSuffix(product, "/v0.0.0")
		if _, name, named := strings.Cut(rest, "/"); named {
			agent += " " + name
		}
	}
	if runes := []rune(agent); len(runes) > maxAgentRunes {
		return string(runes[:maxAgentRunes/2]) + "…" + string(runes[len(runes)-maxAgentRunes/2+1:])
	}
	return agent
}

func (t Top) why(causes []status.Cause) string {
	causes = keep(causes, func(c status.Cause) bool { return t.of(c.Requests) > 0 })
	slices.SortStableFunc(causes, func(a, b status.Cause) int { return cmp.Compare(t.of(b.Requests), t.of(a.Requests)) })
	var words []string
	for _, c := range causes[:min(len(causes), maxCauses)] {
		words = append(words, fmt.Sprintf("%s %d", c.Reason, t.of(c.Requests)))
	}
	if len(causes) > maxCauses {
		words = append(words, "…")
	}
	return cmp.Or(strings.Join(words, ", "), "-")
}

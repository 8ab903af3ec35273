package statusview

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/watchproxy/watchproxy/status"
)

const (
	// maxAgentRunes leaves a user agent's name and version, and keeps the row on a wide terminal.
	maxAgentRunes = 32
	// maxCauses is how many reasons a row names. The JSON has them all.
	maxCauses = 3
)

// Orders are the words for Top.Sort. The first is the default.
func Orders() []string { return []string{"load", "requests", "bytes", "events", "upstream", "latency"} }

// Top prints each cluster's balance, and then each consumer over all clusters, the heaviest first.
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
		return u.Upstream.Plus(u.Overhead)
	case "latency":
		return status.Count{
			Minute: uint64(u.Latency.Percentile(99, lastMinute)), Total: uint64(u.Latency.Percentile(99, sinceStart)),
		}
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
	if view.Replicas != nil {
		period += ", on " + replicaCount(view.Replicas)
	}
	balances := topTable("CLUSTER OPEN-WATCHES REQUESTS BYTES FOR-CONSUMERS REVIEWS OWN ADDED", t.balanceRows(view.Clusters))
	if room := max(1, height/4) + 1; height > 0 && len(balances) > room+1 {
		balances = append(balances[:room], fmt.Sprintf("and %d more clusters", len(balances)-room))
	}
	lines := slices.Concat(
		[]string{"Asked of the proxy -> sent to the cluster, " + period + ":"}, balances,
		[]string{"", "Consumers, " + period + ":"},
		topTable("CLUSTER USER AGENT WATCHES REQUESTS BYTES EVENTS P50 P99 UPSTREAM WHY", t.usageRows(view.Clusters)))
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func topTable(columns string, rows [][]string) []string {
	header := strings.Fields(columns)
	return align(slices.Insert(rows, 0, header), len(header), 2)
}

// balanceRows has the sum of several clusters first, and then the busiest.
func (t Top) balanceRows(clusters []status.Cluster) (rows [][]string) {
	busiest := slices.SortedFunc(slices.Values(clusters), func(a, b status.Cluster) int {
		return cmp.Or(cmp.Compare(t.of(b.Balance.Requests), t.of(a.Balance.Requests)),
			cmp.Compare(naturalKey(a.Name), naturalKey(b.Name)))
	})
	if len(clusters) > 1 {
		busiest = slices.Insert(busiest, 0, status.Cluster{Name: "<all>", Balance: balanceOf(clusters)})
	}
	for _, c := range busiest {
		b := c.Balance
		rows = append(rows, []string{
			c.Name, number(b.Watches) + " -> " + number(b.UpstreamWatches),
			number(t.of(b.Requests)) + " -> " + number(t.of(b.UpstreamRequests)),
			size(int64(t.of(b.Bytes))) + " -> " + size(int64(t.of(b.UpstreamBytes))),
			number(t.of(b.ForConsumers)), number(t.of(b.Reviews)), number(t.of(b.Own)), latency(b.Added.Percentile(50, t.of)),
		})
	}
	return rows
}

// consumer is a user and user agent, over all the clusters that it has used in the period.
type consumer struct {
	status.Usage
	clusters []string
}

func (t Top) consumers(clusters []status.Cluster) (rows []consumer) {
	for _, c := range clusters {
		for _, u := range c.Top {
			if u.Watches > 0 || t.of(u.Requests)+t.of(u.Bytes)+t.of(u.Upstream) > 0 {
				rows = append(rows, consumer{u, []string{c.Name}})
			}
		}
	}
	return status.Combine(rows, func(c consumer) [2]string { return consumerOf(c.Usage) }, func(a, b consumer) consumer {
		return consumer{a.Plus(b.Usage), append(a.clusters, b.clusters...)}
	})
}

func (t Top) usageRows(clusters []status.Cluster) (rows [][]string) {
	consumers := t.consumers(clusters)
	slices.SortStableFunc(consumers, func(a, b consumer) int {
		x, y := t.weight(a.Usage), t.weight(b.Usage)
		return cmp.Or(cmp.Compare(t.of(y), t.of(x)), cmp.Compare(y.Total, x.Total))
	})
	for _, c := range consumers {
		where := c.clusters[0]
		if len(c.clusters) > 1 {
			where = counted(len(c.clusters), "cluster")
		}
		rows = append(rows, []string{
			where, c.User, shortAgent(c.UserAgent), number(c.Watches),
			number(t.of(c.Requests)), size(int64(t.of(c.Bytes))), number(t.of(c.Events)),
			latency(c.Latency.Percentile(50, t.of)), latency(c.Latency.Percentile(99, t.of)),
			number(t.of(c.Upstream.Plus(c.Overhead))),
			t.why(append(slices.Clone(c.Causes), status.Cause{Reason: "overhead", Requests: c.Overhead})),
		})
	}
	return rows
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

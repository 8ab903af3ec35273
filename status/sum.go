package status

import (
	"cmp"
	"slices"
)

// Combine makes one row of those that have the same key, in the place of the first.
func Combine[Row any, Key comparable](rows []Row, key func(Row) Key, plus func(Row, Row) Row) []Row {
	combined, places := rows[:0:0], map[Key]int{}
	for _, row := range rows {
		if at, seen := places[key(row)]; seen {
			combined[at] = plus(combined[at], row)
		} else {
			places[key(row)], combined = len(combined), append(combined, row)
		}
	}
	return combined
}

// Plus adds up each period.
func (c Count) Plus(other Count) Count {
	return Count{Minute: c.Minute + other.Minute, Total: c.Total + other.Total}
}

// Compare orders counts by the last minute, and then by their totals.
func (c Count) Compare(other Count) int {
	return cmp.Or(cmp.Compare(c.Minute, other.Minute), cmp.Compare(c.Total, other.Total))
}

// Plus returns the row with the other's counts added.
func (u Usage) Plus(other Usage) Usage {
	u.Watches += other.Watches
	u.Requests, u.Cached = u.Requests.Plus(other.Requests), u.Cached.Plus(other.Cached)
	u.Bytes, u.Events, u.Load = u.Bytes.Plus(other.Bytes), u.Events.Plus(other.Events), u.Load.Plus(other.Load)
	u.Upstream, u.Overhead = u.Upstream.Plus(other.Upstream), u.Overhead.Plus(other.Overhead)
	u.Latency, u.Added = u.Latency.Plus(other.Latency), u.Added.Plus(other.Added)
	causes := append(append([]Cause{}, u.Causes...), other.Causes...)
	u.Causes = Combine(causes, func(c Cause) string { return c.Reason }, func(a, b Cause) Cause {
		return Cause{Reason: a.Reason, Requests: a.Requests.Plus(b.Requests)}
	})
	slices.SortFunc(u.Causes, func(a, b Cause) int {
		return cmp.Or(b.Requests.Compare(a.Requests), cmp.Compare(a.Reason, b.Reason))
	})
	return u
}

// Plus returns the balance of two clusters, or of two replicas.
func (b Balance) Plus(other Balance) Balance {
	return Balance{
		Watches: b.Watches + other.Watches, UpstreamWatches: b.UpstreamWatches + other.UpstreamWatches,
		Requests: b.Requests.Plus(other.Requests), UpstreamRequests: b.UpstreamRequests.Plus(other.UpstreamRequests),
		Bytes: b.Bytes.Plus(other.Bytes), UpstreamBytes: b.UpstreamBytes.Plus(other.UpstreamBytes),
		ForConsumers: b.ForConsumers.Plus(other.ForConsumers), Reviews: b.Reviews.Plus(other.Reviews),
		Own: b.Own.Plus(other.Own), Latency: b.Latency.Plus(other.Latency), Added: b.Added.Plus(other.Added),
	}
}

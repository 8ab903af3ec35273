package statusview

import (
	"fmt"
	"slices"

	"github.com/watchproxy/watchproxy/status"
)

// problems names what needs attention, in a few words each, the worst first. The page has a card for each.
func problems(report status.Report) (found []string) {
	for _, r := range report.Replicas {
		if r.Report == nil {
			found = append(found, "replica "+r.Name+" doesn't answer")
		}
	}
	if len(report.Clusters) == 0 {
		found = append(found, "no cluster is served")
	}
	clusters := worstFirst(report.Clusters)
	for _, c := range clusters {
		if c.State != status.ClusterReady {
			found = append(found, fmt.Sprintf("cluster %s is %s%s", c.Name, c.State, onWhich(report.Replicas, c)))
		}
	}
	for _, e := range report.ReloadErrors {
		found = append(found, e.Subject+" is not in effect")
	}
	for _, c := range clusters {
		Filter{Unhealthy: true}.narrow(&c)
		for _, problem := range problemsIn(c) {
			found = append(found, problem+" in "+c.Name)
		}
	}
	return distinct(found)
}

// onWhich names the replicas for which a cluster is in its state, unless it is for all.
func onWhich(replicas []status.Replica, c status.Cluster) string {
	var names []string
	for _, r := range answering(replicas) {
		if slices.ContainsFunc(r.Report.Clusters, func(own status.Cluster) bool { return own.Name == c.Name && own.State == c.State }) {
			names = append(names, r.Name)
		}
	}
	switch len(names) {
	case len(answering(replicas)):
		return ""
	case 1:
		return " on " + names[0]
	default:
		return " on " + counted(len(names), "replica")
	}
}

// problemsIn takes what --unhealthy has left of a cluster. A stream that fails shows in the cluster's state.
func problemsIn(c status.Cluster) (found []string) {
	add := func(format string, values ...any) { found = append(found, fmt.Sprintf(format, values...)) }
	if c.PassedThrough != nil {
		add("connections are passed through")
	}
	for _, e := range c.Endpoints {
		add("endpoint %s is %s", e.URL, e.State)
	}
	for _, s := range c.Streams {
		if s.State == status.StreamStale && c.State == status.ClusterReady {
			add("the stream of %s is stale", s.Resource)
		}
	}
	for _, t := range c.Tokens {
		if t.LastError != nil {
			add("token %s is refused", t.ID)
		} else {
			add("token %s is expiring", t.ID)
		}
	}
	for _, l := range c.WriteLoops {
		add("%s writes %s in a loop", l.User, l.Resource)
	}
	for _, w := range c.Consumers {
		add("%s is slow to read", w.User)
	}
	for _, i := range c.Incidents {
		if i.Kind == status.IncidentOverLimit {
			add("%s got 429", i.User)
		} else {
			add("%s was cut off", i.User)
		}
	}
	if len(c.Queues) > 0 {
		add("requests wait their turn")
	}
	return found
}

// clusterStates are in order, the best first.
var clusterStates = []status.ClusterState{status.ClusterReady, status.ClusterLoading, status.ClusterDegraded, status.ClusterDown}

func worstFirst(clusters []status.Cluster) []status.Cluster {
	return slices.SortedStableFunc(slices.Values(clusters), func(a, b status.Cluster) int {
		return slices.Index(clusterStates, b.State) - slices.Index(clusterStates, a.State)
	})
}

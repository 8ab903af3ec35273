package statusview

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

// problem is something that needs attention: a few words for the summary's health, and the cure, if one is known.
type problem struct{ name, cure string }

// problems has the worst first. The page has a card for each.
func problems(report status.Report) (found []problem) {
	for _, r := range report.Replicas {
		if r.Report == nil {
			cure := fmt.Sprintf("see to replica %s, which these figures lack: %s", r.Name, strings.TrimSpace(r.Error))
			found = append(found, problem{"replica " + r.Name + " doesn't answer", cure})
		}
	}
	if len(report.Clusters) == 0 {
		found = append(found, problem{"no cluster is served", "check what --kubeconfig-dir or --cluster-secrets finds"})
	}
	clusters := worstFirst(report.Clusters)
	for _, c := range clusters {
		if c.State != status.ClusterReady {
			found = append(found, problem{fmt.Sprintf("cluster %s is %s%s", c.Name, c.State, onWhich(report.Replicas, c)), cureOf(c.LastError)})
		}
	}
	for _, e := range report.ReloadErrors {
		cure := "mend " + e.Subject + ": " + strings.TrimPrefix(e.Message, e.Subject+" ")
		found = append(found, problem{e.Subject + " is not in effect", cure})
	}
	for _, c := range clusters {
		found = append(found, problemsIn(c, report.Time)...)
	}
	return status.Combine(found, func(p problem) string { return p.name }, func(first, _ problem) problem { return first })
}

func cureOf(fault *status.Fault) string {
	if fault == nil {
		return ""
	}
	return fault.Error()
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

// problemsIn goes by what --unhealthy leaves of a cluster. A stream that fails shows in the cluster's state.
func problemsIn(c status.Cluster, now time.Time) (found []problem) {
	Filter{Unhealthy: true}.narrow(&c)
	add := func(name, cure string) { found = append(found, problem{name + " in " + c.Name, cure}) }
	for _, t := range c.Tokens {
		if t.LastError != nil {
			add("token "+t.ID+" is refused", cureOf(t.LastError))
		}
	}
	if c.PassedThrough != nil {
		add("connections are passed through", fmt.Sprintf("cluster %s gets no cache: %s", c.Name, c.PassedThrough.Detail))
	}
	for _, e := range c.Endpoints {
		add(fmt.Sprintf("endpoint %s is %s", e.URL, e.State), cureOf(e.Error))
	}
	for _, s := range c.Streams {
		if s.State == status.StreamStale && c.State == status.ClusterReady {
			add("the stream of "+s.Resource+" is stale", cureOf(s.LastError))
		}
	}
	slices.SortFunc(c.Incidents, func(a, b status.Incident) int { return b.Last.Compare(a.Last) })
	for _, i := range c.Incidents {
		what := " was cut off"
		if i.Kind == status.IncidentOverLimit {
			what = " got 429"
		}
		add(i.User+what, fmt.Sprintf("%s, in cluster %s: %s", i.User, c.Name, i.Detail))
	}
	for _, l := range c.WriteLoops {
		cure := fmt.Sprintf("see whether %s reacts to its own writes: it makes %d a minute.", l.User, l.WritesPerMinute)
		if !l.Braked {
			cure += " --write-loop=brake slows it."
		}
		add(fmt.Sprintf("%s writes %s in a loop", l.User, l.Resource), cure)
	}
	for _, w := range c.Consumers {
		add(w.User+" is slow to read", "see whether "+w.User+" is short of CPU, or has stopped reading")
	}
	for _, q := range c.Queues {
		add("requests wait their turn", "have "+q.BusiestUser+" send fewer large lists and new watches at once, or add a replica")
	}
	for _, t := range c.Tokens {
		what := " is expiring"
		if !t.Expires.After(now) {
			what = " has expired"
		}
		if t.Expiring {
			add("token "+t.ID+what, "give the consumer of token "+t.ID+" a new one from `watchproxy kubeconfig`")
		}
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

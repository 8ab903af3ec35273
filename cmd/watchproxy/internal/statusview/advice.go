package statusview

import (
	"fmt"
	"slices"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

// A change is worth advice if it concerns so many of the requests that the clusters got, and such a part of them.
const minAdvisedRequests, minAdvisedPercent = 10, 10

// advice is the one change that would help most: the cure of the worst fault, or else the largest saving.
func advice(report status.Report, b status.Balance) string {
	if cure := worstFault(report); cure != "" {
		return cure
	}
	var best change
	for _, c := range report.Clusters {
		for _, next := range changesFor(c) {
			if next.requests > best.requests {
				best = change{next.requests, fmt.Sprintf("in cluster %s, %s", c.Name, next.text)}
			}
		}
	}
	switch {
	case best.requests >= max(minAdvisedRequests, b.UpstreamRequests.Total*minAdvisedPercent/100):
		return best.text
	case b.UpstreamRequests.Total > b.Requests.Total && b.UpstreamWatches >= b.Watches:
		return "no setting would save much. The proxy has fixed costs, and spares the cluster once several " +
			"consumers read the same resources."
	default:
		return "nothing to change"
	}
}

func worstFault(report status.Report) string {
	if at := slices.IndexFunc(report.Replicas, func(r status.Replica) bool { return r.Report == nil }); at >= 0 {
		return fmt.Sprintf("see to replica %s, which these figures lack: %s", report.Replicas[at].Name, report.Replicas[at].Error)
	}
	clusters := worstFirst(report.Clusters)
	if len(clusters) > 0 && clusters[0].State != status.ClusterReady && clusters[0].LastError != nil {
		return clusters[0].LastError.Error()
	}
	if len(report.ReloadErrors) > 0 {
		return "mend " + report.ReloadErrors[0].Subject + ": " + report.ReloadErrors[0].Message
	}
	for _, find := range []func(status.Cluster) string{refusedToken, passedThrough, incident, failedPremise, writeLoop} {
		for _, c := range clusters {
			if cure := find(c); cure != "" {
				return cure
			}
		}
	}
	return ""
}

func refusedToken(c status.Cluster) string {
	for _, t := range c.Tokens {
		if t.LastError != nil {
			return t.LastError.Error()
		}
	}
	return ""
}

func passedThrough(c status.Cluster) string {
	if c.PassedThrough == nil || c.PassedThrough.Reason == status.PassDetached {
		return ""
	}
	return fmt.Sprintf("cluster %s gets no cache: %s", c.Name, c.PassedThrough.Detail)
}

func incident(c status.Cluster) string {
	if len(c.Incidents) == 0 {
		return ""
	}
	last := slices.MaxFunc(c.Incidents, func(a, b status.Incident) int { return a.Last.Compare(b.Last) })
	return fmt.Sprintf("%s, in cluster %s: %s", last.User, c.Name, last.Detail)
}

// failedPremise leaves out rbac-only, which costs only reviews, and so is weighed against the other savings.
func failedPremise(c status.Cluster) string {
	for _, p := range c.Premises {
		if p.State == status.PremiseFailed && p.Name != status.RBACOnly {
			return fmt.Sprintf("cluster %s fails the premise %s. %s", c.Name, p.Name, p.Cost)
		}
	}
	return ""
}

func writeLoop(c status.Cluster) string {
	if at := slices.IndexFunc(c.WriteLoops, func(l status.WriteLoop) bool { return !l.Braked }); at >= 0 {
		l := c.WriteLoops[at]
		return fmt.Sprintf("%s writes %s in cluster %s %d times a minute. Mend it, or set --write-loop=brake.",
			l.User, l.Resource, c.Name, l.WritesPerMinute)
	}
	return ""
}

// change is a piece of advice, and the number of requests to the cluster that it concerns.
type change struct {
	requests uint64
	text     string
}

// unsharedCures are for the reasons that an operator can take away.
var unsharedCures = map[source.Reason]string{
	source.ProxyNotAllowed: "Let the proxy's own user list and watch them.",
	source.NoCredential:    "Give the proxy a credential of its own.",
	source.CacheFull:       "Raise the memory limit, or --max-cache-bytes.",
	source.TooManyStreams:  "Raise --max-streams.",
	source.ForwardMode:     "Set --mode=cache.",
	source.NoCache:         "If the proxy may hold them, take them off --no-cache; for Secrets, set --cache-secrets.",
}

func changesFor(c status.Cluster) (changes []change) {
	for _, u := range c.Unshared {
		if cure := unsharedCures[source.Reason(u.Reason)]; cure != "" {
			text := fmt.Sprintf("%d lists and watches of %s were not shared. %s", u.Requests, u.Resource, cure)
			changes = append(changes, change{u.Requests, text})
		}
	}
	for _, l := range c.LiveReads {
		const format = "%d reads of %s asked for the most recent state. If they may lack others' latest writes, " +
			"--session-reads %[2]s answers them from the cache."
		changes = append(changes, change{l.Requests, fmt.Sprintf(format, l.Requests, l.Resource)})
	}
	for _, p := range c.Premises {
		if reviews := c.Balance.Reviews.Total; p.Name == status.RBACOnly && p.State == status.PremiseFailed {
			text := fmt.Sprintf("the premise rbac-only failed, and checks cost %d requests. %s", reviews, p.Cost)
			changes = append(changes, change{reviews, text})
		}
	}
	return changes
}

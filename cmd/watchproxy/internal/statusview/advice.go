package statusview

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

// A change is worth advice if it concerns so many of the requests that the clusters got, and such a part of them.
const minAdvisedRequests, minAdvisedPercent = 10, 10

// advice is the one change that would help most: the cure of the worst problem, or else the largest saving.
func advice(report status.Report, found []problem, b status.Balance) string {
	if len(found) > 0 {
		at := slices.IndexFunc(found, func(p problem) bool { return p.cure != "" })
		return cmp.Or(found[max(at, 0)].cure, "see `watchproxy status --unhealthy`")
	}
	var best change
	for _, c := range report.Clusters {
		for _, p := range c.Premises {
			// rbac-only costs only reviews, and so is weighed against the other savings.
			if p.State == status.PremiseFailed && p.Name != status.RBACOnly {
				return fmt.Sprintf("cluster %s fails the premise %s. %s", c.Name, p.Name, p.Cost)
			}
		}
		for _, next := range changesFor(c, report.HasPeers || len(report.Replicas) > 1) {
			if next.requests > best.requests {
				best = change{next.requests, fmt.Sprintf("in cluster %s, %s", c.Name, next.text)}
			}
		}
	}
	switch {
	case b.Requests.Total == 0:
		return "point a consumer at the proxy, which has had no request. `watchproxy kubeconfig` prints what it needs."
	case best.requests >= max(minAdvisedRequests, b.UpstreamRequests.Total*minAdvisedPercent/100):
		return best.text
	case b.UpstreamRequests.Total > b.Requests.Total && b.UpstreamWatches >= b.Watches:
		return "no setting would save much. The proxy has fixed costs, and spares the cluster once several " +
			"consumers read the same resources."
	default:
		return "nothing to change"
	}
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

func changesFor(c status.Cluster, hasReplicas bool) (changes []change) {
	for _, u := range c.Unshared {
		if cure := unsharedCures[source.Reason(u.Reason)]; cure != "" {
			text := fmt.Sprintf("%d lists and watches of %s were not shared. %s", u.Requests, u.Resource, cure)
			changes = append(changes, change{u.Requests, text})
		}
	}
	for _, l := range c.LiveReads {
		condition := "they may lack others' latest writes"
		if hasReplicas { // a replica knows only the writes that went through it
			condition += ", and each consumer stays on one replica"
		}
		const format = "%d reads of %s asked for the most recent state. If %s, --session-reads %[2]s answers them from the cache."
		changes = append(changes, change{l.Requests, fmt.Sprintf(format, l.Requests, l.Resource, condition)})
	}
	for _, p := range c.Premises {
		if reviews := c.Balance.Reviews.Total; p.Name == status.RBACOnly && p.State == status.PremiseFailed {
			text := fmt.Sprintf("the premise rbac-only failed, and checks cost %d requests. %s", reviews, p.Cost)
			changes = append(changes, change{reviews, text})
		}
	}
	return changes
}

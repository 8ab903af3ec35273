package statusview

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/status"
)

func replicaRows(view View) (rows [][]string) {
	for _, replica := range view.Replicas {
		switch r := replica.Report; {
		case r == nil:
			rows = append(rows, []string{replica.Name, "-", "-", "-", "-", "-", replica.Error})
		case !view.onlyUnhealthy:
			rows = append(rows, []string{
				replica.Name, r.Version, duration.HumanDuration(r.Time.Sub(r.Started)), number(balanceOf(r.Clusters).Watches),
				size(r.MemoryBytes), fmt.Sprintf("%d%%", fullness(*r)), "",
			})
		}
	}
	return rows
}

// wholeClusterRows counts all that a cluster has, whatever the filter has left of it.
func wholeClusterRows(view View) [][]string {
	return byCluster(func(c status.Cluster, _ time.Time) [][]string { return clusterRows(view.whole[c.Name]) })(view)
}

func allErrorRows(view View) [][]string {
	rows := byCluster(errorRows)(view)
	for _, e := range view.ReloadErrors {
		rows = append(rows, []string{none, e.Subject, "now", "reload", e.Message})
	}
	return rows
}

func clusterRows(c status.Cluster) [][]string {
	// An earlier release has forwarded watches only in its balance.
	watches := max(len(c.Consumers), c.Balance.Watches)
	return [][]string{{string(c.State), c.Mode, number(len(c.Streams)), number(watches), c.Server}}
}

func passedThroughRows(c status.Cluster, _ time.Time) [][]string {
	if c.PassedThrough == nil {
		return nil
	}
	return [][]string{{string(c.PassedThrough.Reason), number(c.PassedThrough.Connections), c.PassedThrough.Detail}}
}

func errorRows(c status.Cluster, now time.Time) (rows [][]string) {
	add := func(of, when string, fault *diagnosis.Fault) {
		rows = append(rows, []string{of, when, string(fault.Kind), fault.Error()})
	}
	told := c.LastError == nil
	for _, s := range c.Streams {
		// An outage is told once, and not again for each stream that it stops.
		if s.LastError != nil && s.State != status.StreamLive && c.State != status.ClusterDown {
			add(under(s.Prefix, s.Resource), "now", s.LastError)
			told = told || s.LastError.Cause == c.LastError.Cause
		}
	}
	for _, e := range c.Endpoints {
		if e.Error != nil {
			add(e.URL, "now", e.Error)
			told = told || e.Error.Cause == c.LastError.Cause
		}
	}
	for _, token := range c.Tokens {
		if token.LastError != nil {
			add("token "+token.ID, ago(token.LastUsed, now), token.LastError)
		}
	}
	switch {
	case told:
	case c.State == status.ClusterReady:
		add("cluster", "healed, from "+ago(c.LastErrorTime, now), c.LastError)
	default:
		add("cluster", "now", c.LastError)
	}
	return rows
}

func endpointRows(c status.Cluster, _ time.Time) (rows [][]string) {
	for _, e := range c.Endpoints {
		rows = append(rows, []string{e.URL, string(e.State), strconv.FormatBool(e.InUse)})
	}
	return rows
}

func premiseRows(c status.Cluster, _ time.Time) (rows [][]string) {
	for _, p := range c.Premises {
		rows = append(rows, []string{string(p.Name), string(p.State), strings.TrimSpace(p.Detail + ". " + p.Cost)})
	}
	return rows
}

func writeLoopRows(c status.Cluster, now time.Time) (rows [][]string) {
	for _, l := range c.WriteLoops {
		rows = append(rows, []string{l.User, l.Resource, strings.Join(l.Namespaces, ","), l.Object,
			number(l.WritesPerMinute), strconv.FormatBool(l.Braked), duration.HumanDuration(now.Sub(l.Since))})
	}
	return rows
}

func incidentRows(c status.Cluster, now time.Time) (rows [][]string) {
	for _, i := range c.Incidents {
		rows = append(rows, []string{i.User, string(i.Kind), i.Resource, number(i.Requests), ago(i.Last, now), i.Detail})
	}
	return rows
}

func streamRows(c status.Cluster, now time.Time) (rows [][]string) {
	for _, s := range c.Streams {
		rows = append(rows, []string{under(s.Prefix, s.Resource), version(s.APIVersion), scope(s), s.Format, string(s.State),
			number(s.Objects), size(s.Bytes), number(s.Consumers), ago(s.LastContact, now), number(s.Reconnects),
			strconv.FormatBool(!s.Owned)})
	}
	return rows
}

// consumerRows makes one row of watches that are alike, with the lag of the slowest.
func consumerRows(c status.Cluster, _ time.Time) (rows [][]string) {
	alike := map[[5]string][]status.Consumer{}
	for _, w := range c.Consumers {
		key := [5]string{w.User, under(w.Prefix, w.Resource), cmp.Or(w.Namespace, allNamespaces), w.Source, w.Reason}
		alike[key] = append(alike[key], w)
	}
	for key, watches := range alike {
		slowest := slices.MaxFunc(watches, func(a, b status.Consumer) int {
			return cmp.Or(cmp.Compare(a.LagSeconds, b.LagSeconds), cmp.Compare(a.LagEvents, b.LagEvents))
		})
		lag := "0"
		if slowest.LagEvents > 0 {
			lag = fmt.Sprintf("%d (%.0fs)", slowest.LagEvents, slowest.LagSeconds)
		} else if slowest.LagSeconds > 0 {
			lag = fmt.Sprintf("unread (%.0fs)", slowest.LagSeconds)
		}
		rows = append(rows, append(key[:], number(len(watches)), lag))
	}
	return rows
}

func unsharedRows(c status.Cluster, now time.Time) (rows [][]string) {
	for _, u := range c.Unshared {
		rows = append(rows, []string{u.Resource, u.Reason, number(u.Requests), ago(u.Last, now), u.Detail})
	}
	return rows
}

func queueRows(c status.Cluster, _ time.Time) (rows [][]string) {
	for _, q := range c.Queues {
		rows = append(rows, []string{
			string(q.Work), number(q.Running), number(q.Waiting), q.BusiestUser, number(q.Refused), q.LastRefusedUser,
		})
	}
	return rows
}

func reviewRows(c status.Cluster, _ time.Time) (rows [][]string) {
	followed := strconv.FormatBool(c.RBACFollowed)
	for _, r := range c.Reviews {
		rows = append(rows, []string{r.Cause, number(r.PerMinute), number(r.Total), followed, r.Detail})
	}
	return rows
}

func tokenRows(c status.Cluster, now time.Time) (rows [][]string) {
	for _, t := range c.Tokens {
		left := "expired"
		if t.Revoked {
			left = "revoked"
		} else if t.Expires.After(now) {
			left = duration.HumanDuration(t.Expires.Sub(now))
		}
		rows = append(rows, []string{
			t.ID, cmp.Or(t.User, "<proxy>"), strings.Join(t.Groups, ","), t.Expires.Format(time.RFC3339), left,
			ago(t.LastUsed, now),
		})
	}
	return rows
}

func shimRows(c status.Cluster, now time.Time) (rows [][]string) {
	for _, s := range c.Shims {
		rows = append(rows, []string{under(s.Prefix, s.Endpoint), number(s.Answers), ago(s.Last, now), s.Detail})
	}
	return rows
}

func under(prefix, name string) string {
	if prefix == "" {
		return name
	}
	return prefix + "/" + strings.TrimPrefix(name, "/")
}

func version(apiVersion string) string { return apiVersion[strings.LastIndex(apiVersion, "/")+1:] }

// scope is a stream's namespace, and its selectors if it holds only what they pick.
func scope(s status.Stream) string {
	namespace := cmp.Or(s.Namespace, allNamespaces)
	if selectors := strings.Trim(s.LabelSelector+","+s.FieldSelector, ","); selectors != "" {
		return namespace + " (" + selectors + ")"
	}
	return namespace
}

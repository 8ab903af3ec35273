// Package statusview fetches a running proxy's status, and prints it as kubectl prints tables.
package statusview

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// Filter narrows a report. Each field applies to the rows that have such a column; an empty one keeps all.
type Filter struct {
	Clusters  []string
	Resources settings.Resources
	Namespace string
	User      string
	// Unhealthy keeps clusters and endpoints that aren't ready, streams that aren't live, consumers that lag,
	// write loops, incidents, queues in which requests wait, and tokens that are expiring or refused.
	Unhealthy bool
}

// PicksRows reports whether the filter narrows more than the choice of clusters.
func (f Filter) PicksRows() bool {
	return len(f.Resources) > 0 || f.Namespace != "" || f.User != "" || f.Unhealthy
}

// View is a report that has been filtered. Its summary is of the chosen clusters, with all their rows.
type View struct {
	status.Report
	// whole has each cluster as it was before, for the columns that count its rows.
	whole         map[string]status.Cluster
	onlyUnhealthy bool
}

// WhyEmpty stands in for tables that have no rows.
func (v View) WhyEmpty() string {
	switch {
	case len(v.whole) == 0:
		return "No cluster is served."
	case v.onlyUnhealthy:
		return "Nothing needs attention."
	default:
		return "Nothing found."
	}
}

// Apply returns what the filter keeps.
func (f Filter) Apply(report status.Report) (View, error) {
	var served []string
	whole := map[string]status.Cluster{}
	for _, c := range report.Clusters {
		served, whole[c.Name] = append(served, c.Name), c
	}
	for _, name := range f.Clusters {
		if !slices.Contains(served, name) {
			return View{}, fmt.Errorf("the proxy serves no cluster %q; it serves %q", name, served)
		}
	}
	report = eachReplica(report, f.chooseClusters)
	report.Summary = Summarize(report)
	return View{Report: eachReplica(report, f.chooseRows), whole: whole, onlyUnhealthy: f.Unhealthy}, nil
}

// eachReplica changes a report, and those that it is the sum of.
func eachReplica(report status.Report, change func(status.Report) status.Report) status.Report {
	report.Replicas = slices.Clone(report.Replicas)
	for i, replica := range report.Replicas {
		if replica.Report != nil {
			report.Replicas[i].Report = new(change(*replica.Report))
		}
	}
	return change(report)
}

func (f Filter) chooseClusters(report status.Report) status.Report {
	report.Clusters = keep(report.Clusters, func(c status.Cluster) bool {
		return len(f.Clusters) == 0 || slices.Contains(f.Clusters, c.Name)
	})
	return report
}

func (f Filter) chooseRows(report status.Report) status.Report {
	report.Clusters = slices.Clone(report.Clusters)
	for i := range report.Clusters {
		f.narrow(&report.Clusters[i])
	}
	report.Clusters = keep(report.Clusters, func(c status.Cluster) bool {
		left := len(c.Endpoints) + len(c.Streams) + len(c.Consumers) + len(c.WriteLoops) + len(c.Tokens) + len(c.Queues) +
			len(c.Incidents)
		healthy := c.State == status.ClusterReady && left == 0 && c.PassedThrough == nil
		return !f.Unhealthy || !healthy
	})
	return report
}

func (f Filter) narrow(c *status.Cluster) {
	c.Endpoints = keep(c.Endpoints, func(e status.Endpoint) bool { return e.Error != nil || !f.Unhealthy })
	c.Streams = keep(c.Streams, func(s status.Stream) bool {
		return f.resource(s.Resource) && f.namespace(s.Namespace) && (!f.Unhealthy || s.State != status.StreamLive)
	})
	c.Consumers = keep(c.Consumers, func(w status.Consumer) bool {
		return f.resource(w.Resource) && f.namespace(w.Namespace) && f.user(w.User) && (!f.Unhealthy || w.LagSeconds >= slowSeconds)
	})
	c.WriteLoops = keep(c.WriteLoops, func(l status.WriteLoop) bool {
		return f.resource(l.Resource) && f.user(l.User) && (len(l.Namespaces) == 0 || slices.ContainsFunc(l.Namespaces, f.namespace))
	})
	c.Incidents = keep(c.Incidents, func(i status.Incident) bool { return f.resource(i.Resource) && f.user(i.User) })
	c.Tokens = keep(c.Tokens, func(t status.Token) bool {
		return f.user(t.User) && (!f.Unhealthy || t.Expiring || t.LastError != nil)
	})
	if f.Unhealthy && c.PassedThrough != nil && c.PassedThrough.Reason == status.PassDetached {
		c.PassedThrough = nil
	}
	c.Top = f.narrowTop(c)
	c.Unshared = keep(c.Unshared, func(u status.Unshared) bool { return f.resource(u.Resource) && !f.Unhealthy })
	c.LiveReads = keep(c.LiveReads, func(l status.LiveReads) bool { return f.resource(l.Resource) && !f.Unhealthy })
	c.Queues = keep(c.Queues, func(q status.Queue) bool { return q.Waiting > 0 || !f.Unhealthy })
	c.Reviews = keep(c.Reviews, func(status.Reviews) bool { return !f.Unhealthy })
	c.Premises = keep(c.Premises, func(status.Premise) bool { return !f.Unhealthy })
	c.Shims = keep(c.Shims, func(status.Shim) bool { return !f.Unhealthy })
}

// narrowTop goes by the watches and write loops that are left, since a row of usage has no resource and no health.
func (f Filter) narrowTop(c *status.Cluster) []status.Usage {
	involved := map[string]bool{}
	for _, w := range c.Consumers {
		involved[w.User] = true
	}
	for _, l := range c.WriteLoops {
		involved[l.User] = true
	}
	for _, i := range c.Incidents {
		involved[i.User] = involved[i.User] || f.Unhealthy
	}
	everybody := len(f.Resources) == 0 && f.Namespace == "" && !f.Unhealthy
	return keep(c.Top, func(u status.Usage) bool { return f.user(u.User) && (everybody || involved[u.User]) })
}

// slowSeconds is the lag at which a consumer counts as unhealthy, here and on the page.
const slowSeconds = 10

func (f Filter) resource(name string) bool {
	return len(f.Resources) == 0 || f.Resources.Match(schema.ParseGroupResource(name))
}

// namespace also keeps what spans all namespaces, since that covers the one asked for.
func (f Filter) namespace(name string) bool {
	return f.Namespace == "" || name == "" || name == f.Namespace
}

func (f Filter) user(name string) bool { return f.User == "" || name == f.User }

func keep[T any](rows []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(rows), func(row T) bool { return !wanted(row) })
}

package proxy

import (
	"cmp"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

// reportBackend returns a cluster's part of the status. None of its lists is nil, so none is null in JSON.
func reportBackend(b *backend, consumers []status.Consumer) status.Cluster {
	slices.SortFunc(consumers, func(a, b status.Consumer) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Resource, b.Resource), a.Since.Compare(b.Since))
	})
	now := b.setup.Load()
	report := status.Cluster{
		Name: b.Name, Mode: string(now.settings.Mode), State: status.ClusterDown,
		Consumers: append([]status.Consumer{}, consumers...), Streams: []status.Stream{},
		Unshared: []status.Unshared{}, Shims: []status.Shim{}, WriteLoops: []status.WriteLoop{},
		Reviews: []status.Reviews{}, Queues: []status.Queue{}, Top: []status.Usage{}, Tokens: []status.Token{},
		Premises: []status.Premise{}, LiveReads: []status.LiveReads{}, Incidents: []status.Incident{},
	}
	report.LastError, report.LastErrorTime = b.faults.Last()
	if b.Cluster == nil {
		return report
	}
	report.Server, report.State, report.EventsSent = b.Cluster.Server(), b.health.Health().State, b.eventsSent.Load()
	report.Streams, report.EventsReceived = now.cache.Report()
	report.Unshared, report.LiveReads = b.unshared.report()
	report.WriteLoops = now.writes.Report()
	report.RBACFollowed, report.Reviews = b.access.Report()
	report.Queues = b.scheduler.Report()
	report.Top, report.Balance = b.usage.Report()
	report.Balance.Watches = len(consumers) // the table counts a watch only once its user has a name
	report.Incidents = b.incidents.report()
	report.Tokens, report.Premises = b.tokens.Report(), now.premises.Report()
	report.Shims = append(report.Shims, now.shim.Report()...)
	report.FailedChecks, report.Endpoints = b.health.FailedChecks(), b.Cluster.Endpoints()
	for _, endpoint := range report.Endpoints {
		if report.State == status.ClusterReady && endpoint.State == status.EndpointRefused {
			report.State, report.LastError, report.LastErrorTime = status.ClusterDegraded, endpoint.Error, time.Now()
		}
	}
	for _, stream := range report.Streams {
		if report.State == status.ClusterReady && stream.State != status.StreamLive && stream.LastError != nil {
			report.State, report.LastError, report.LastErrorTime = status.ClusterDegraded, stream.LastError, time.Now()
		}
	}
	return report
}

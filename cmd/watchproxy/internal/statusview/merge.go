package statusview

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

// merge adds up the replicas that have answered. Counts are added, lists are joined, and of two states the worse counts.
func merge(replicas []status.Replica) status.Report {
	sum := status.Report{Replicas: replicas, Clusters: []status.Cluster{}}
	var versions []string
	var isUnlimited bool
	for _, replica := range answering(replicas) {
		r := replica.Report
		if sum.Started.IsZero() || r.Started.Before(sum.Started) {
			sum.Started = r.Started
		}
		sum.Time, versions = later(sum.Time, r.Time), append(versions, r.Version)
		sum.CacheBytes, sum.MaxCacheBytes = sum.CacheBytes+r.CacheBytes, sum.MaxCacheBytes+r.MaxCacheBytes
		sum.MemoryBytes, sum.MaxMemoryBytes = sum.MemoryBytes+r.MemoryBytes, sum.MaxMemoryBytes+r.MaxMemoryBytes
		isUnlimited = isUnlimited || r.MaxMemoryBytes == 0
		sum.Clusters, sum.ReloadErrors = append(sum.Clusters, r.Clusters...), append(sum.ReloadErrors, r.ReloadErrors...)
	}
	if isUnlimited {
		sum.MaxMemoryBytes = 0
	}
	slices.Sort(versions)
	sum.Version = strings.Join(slices.Compact(versions), " and ")
	sum.Clusters = status.Combine(sum.Clusters, func(c status.Cluster) string { return c.Name }, mergeClusters)
	slices.SortFunc(sum.Clusters, func(a, b status.Cluster) int { return cmp.Compare(a.Name, b.Name) })
	return sum
}

func mergeClusters(a, b status.Cluster) status.Cluster {
	if slices.Index(clusterStates, b.State) > slices.Index(clusterStates, a.State) {
		a, b = b, a
	}
	if a.LastError == nil && a.State == status.ClusterReady {
		a.LastError, a.LastErrorTime = b.LastError, b.LastErrorTime
	}
	a.Server, a.RBACFollowed = cmp.Or(a.Server, b.Server), a.RBACFollowed || b.RBACFollowed
	a.EventsReceived, a.EventsSent = a.EventsReceived+b.EventsReceived, a.EventsSent+b.EventsSent
	a.Balance, a.PassedThrough = a.Balance.Plus(b.Balance), mergePassedThrough(a.PassedThrough, b.PassedThrough)
	a.FailedChecks = slices.Compact(slices.Sorted(slices.Values(joined(a.FailedChecks, b.FailedChecks))))
	a.Streams, a.Consumers = joined(a.Streams, b.Streams), joined(a.Consumers, b.Consumers)
	a.WriteLoops = joined(a.WriteLoops, b.WriteLoops)

	a.Top = status.Combine(joined(a.Top, b.Top), consumerOf, status.Usage.Plus)
	slices.SortStableFunc(a.Top, func(x, y status.Usage) int { return y.Load.Compare(x.Load) })
	a.Unshared = status.Combine(joined(a.Unshared, b.Unshared),
		func(u status.Unshared) [2]string { return [2]string{u.Resource, u.Reason} }, mergeUnshared)
	a.LiveReads = status.Combine(joined(a.LiveReads, b.LiveReads),
		func(l status.LiveReads) string { return l.Resource }, mergeLiveReads)
	a.Incidents = status.Combine(joined(a.Incidents, b.Incidents),
		func(i status.Incident) [2]string { return [2]string{i.User, string(i.Kind)} }, mergeIncidents)
	a.Shims = status.Combine(joined(a.Shims, b.Shims), func(s status.Shim) string { return under(s.Prefix, s.Endpoint) }, mergeShims)
	a.Tokens = status.Combine(joined(a.Tokens, b.Tokens), func(t status.Token) string { return t.ID }, mergeTokens)
	a.Reviews = status.Combine(joined(a.Reviews, b.Reviews), func(r status.Reviews) string { return r.Cause }, mergeReviews)
	a.Queues = status.Combine(joined(a.Queues, b.Queues), func(q status.Queue) status.Work { return q.Work }, mergeQueues)
	a.Endpoints = status.Combine(joined(a.Endpoints, b.Endpoints), func(e status.Endpoint) string { return e.URL }, mergeEndpoints)
	a.Premises = status.Combine(joined(a.Premises, b.Premises),
		func(p status.Premise) status.PremiseName { return p.Name }, mergePremises)
	return a
}

// joined is never nil, so that no list is null in JSON.
func joined[Row any](a, b []Row) []Row { return append(append([]Row{}, a...), b...) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func consumerOf(u status.Usage) [2]string { return [2]string{u.User, u.UserAgent} }

func mergePassedThrough(a, b *status.PassedThrough) *status.PassedThrough {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	sum := *a
	if a.Reason == status.PassDetached {
		sum = *b
	}
	sum.Connections = a.Connections + b.Connections
	return &sum
}

func mergeUnshared(a, b status.Unshared) status.Unshared {
	a.Requests, a.Last = a.Requests+b.Requests, later(a.Last, b.Last)
	return a
}

func mergeLiveReads(a, b status.LiveReads) status.LiveReads {
	a.Requests += b.Requests
	return a
}

func mergeIncidents(a, b status.Incident) status.Incident {
	if b.Last.After(a.Last) {
		a, b = b, a
	}
	a.Requests += b.Requests
	return a
}

func mergeShims(a, b status.Shim) status.Shim {
	a.Answers, a.Last = a.Answers+b.Answers, later(a.Last, b.Last)
	return a
}

func mergeTokens(a, b status.Token) status.Token {
	a.Revoked = a.Revoked && b.Revoked // it works as long as one replica takes it
	a.Expiring, a.LastUsed, a.LastError = a.Expiring || b.Expiring, later(a.LastUsed, b.LastUsed), cmp.Or(a.LastError, b.LastError)
	return a
}

func mergeReviews(a, b status.Reviews) status.Reviews {
	a.PerMinute, a.Total = a.PerMinute+b.PerMinute, a.Total+b.Total
	return a
}

func mergeQueues(a, b status.Queue) status.Queue {
	if b.Waiting > a.Waiting {
		a.BusiestUser = b.BusiestUser
	}
	a.Running, a.Waiting, a.Refused = a.Running+b.Running, a.Waiting+b.Waiting, a.Refused+b.Refused
	a.LastRefusedUser = cmp.Or(a.LastRefusedUser, b.LastRefusedUser)
	return a
}

func mergeEndpoints(a, b status.Endpoint) status.Endpoint {
	if a.Error == nil && b.Error != nil {
		a, b = b, a
	}
	a.InUse = a.InUse || b.InUse
	return a
}

func mergePremises(a, b status.Premise) status.Premise {
	if a.State == status.PremiseUnchecked || b.State == status.PremiseFailed {
		return b
	}
	return a
}

package proxy

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

// Report is the proxy's state. Version and Started are left for the caller.
func (p *Proxy) Report() status.Report {
	consumers := map[*backend][]status.Consumer{}
	for _, open := range p.watches.all() {
		if shown := open.shown.Load(); shown != nil {
			consumers[open.exchange.backend] = append(consumers[open.exchange.backend], shown.report(open.exchange))
		}
	}
	report := status.Report{Time: time.Now(), CacheBytes: p.budget.Bytes(), MaxCacheBytes: p.opts.Settings.MaxCacheBytes, Clusters: []status.Cluster{}}
	backends := p.fleet.Load().byName
	for _, name := range slices.Sorted(maps.Keys(backends)) {
		report.Clusters = append(report.Clusters, backends[name].report(consumers[backends[name]]))
	}
	return report
}

func (w *shownWatch) report(x *exchange) status.Consumer {
	from, reason := w.watcher.Source()
	lagEvents, lag := w.watcher.Lag()
	t := &x.plan.Target
	return status.Consumer{
		User: w.user, UserAgent: x.request.UserAgent(), Resource: t.GroupResource().String(), Prefix: t.Prefix, Namespace: t.Namespace,
		Source: string(from), Reason: string(reason), Since: x.began, LagEvents: lagEvents, LagSeconds: lag.Seconds(),
	}
}

func (b *backend) report(consumers []status.Consumer) status.Cluster {
	slices.SortFunc(consumers, func(a, b status.Consumer) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Resource, b.Resource), a.Since.Compare(b.Since))
	})
	report := status.Cluster{
		Name: b.Name, Mode: string(b.Settings.Mode), State: status.ClusterDown, Consumers: append([]status.Consumer{}, consumers...),
		Streams: []status.Stream{}, Unshared: []status.Unshared{}, Shims: []status.Shim{}, WriteLoops: []status.WriteLoop{},
	}
	report.LastError, report.LastErrorTime = b.faults.Last()
	if b.Cluster == nil {
		return report
	}
	report.Server, report.State, report.EventsSent = b.Cluster.Server(), b.health.State(), b.eventsSent.Load()
	report.Streams, report.EventsReceived = b.cache.Report()
	report.Unshared, report.WriteLoops = b.unshared.report(), b.writes.Report()
	report.Shims = append(report.Shims, b.shim.Report()...)
	for _, stream := range report.Streams {
		if report.State == status.ClusterReady && stream.State != status.StreamLive && stream.LastError != nil {
			report.State, report.LastError, report.LastErrorTime = status.ClusterDegraded, stream.LastError, time.Now()
		}
	}
	return report
}

const (
	maxUnshared = 500
	// unsharedAge is how long a reason is shown after its last request.
	unsharedAge = time.Hour
)

type unsharedKey struct {
	resource schema.GroupResource
	reason   source.Reason
}

// unshared counts the lists and watches that the cluster answered, by resource and reason.
type unshared struct {
	mu     sync.Mutex
	counts *simplelru.LRU[unsharedKey, status.Unshared]
}

func newUnshared() *unshared {
	counts, _ := simplelru.NewLRU[unsharedKey, status.Unshared](maxUnshared, nil) // fails only for a size below 1
	return &unshared{counts: counts}
}

func (u *unshared) note(resource schema.GroupResource, reason source.Reason) {
	u.mu.Lock()
	defer u.mu.Unlock()
	key := unsharedKey{resource, reason}
	count, _ := u.counts.Peek(key)
	u.counts.Add(key, status.Unshared{
		Resource: resource.String(), Reason: string(reason), Detail: reason.Detail(), Requests: count.Requests + 1, Last: time.Now(),
	})
}

func (u *unshared) report() []status.Unshared {
	u.mu.Lock()
	defer u.mu.Unlock()
	counts := slices.DeleteFunc(u.counts.Values(), func(count status.Unshared) bool { return time.Since(count.Last) > unsharedAge })
	slices.SortFunc(counts, func(a, b status.Unshared) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Reason, b.Reason))
	})
	return counts
}

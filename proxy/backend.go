package proxy

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/health"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
)

// backend is all that the proxy runs for one cluster. Backends share only the limits.
type backend struct {
	Member
	// faults are those of the cluster as a whole. Without a Cluster it is the only part that is set.
	faults *diagnosis.Latch

	identifier identity.Identifier
	names      *identity.Names
	health     *health.Monitor
	shim       *shim.Shim
	access     *access.Checker
	cache      *cache.Cache
	writes     *writeloop.Tracker
	unshared   *unshared
	eventsSent atomic.Uint64

	// ctx ends when the backend stops, and its watches with it.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

var errLoading = errors.New("it is still loading")

// startBackend starts a member. Its predecessor, which may be nil, is for the caller to stop.
func (p *Proxy) startBackend(member Member, predecessor *backend) *backend {
	log := p.opts.Log.With().Str("cluster", member.Name).Logger()
	b := &backend{Member: member}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	if b.faults = diagnosis.NewLatch(log); predecessor != nil {
		b.faults = predecessor.faults // so that a lasting fault is logged once, and its end too
	}
	if member.Cluster == nil {
		if b.Err == nil {
			b.Err = errLoading
		}
		b.faults.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: b.Name}, b.Err))
		return b
	}

	c, metrics, label := member.Cluster, p.opts.Metrics, prometheus.Labels{"cluster": member.Name}
	if b.Settings.Mode == settings.ModeCache && !b.Settings.NoCache.Match(schema.GroupResource{Resource: "secrets"}) {
		log.Warn().Msg("Secrets will be held in memory: --no-cache replaces its default, so name secrets there too to keep them out")
	}
	b.health = health.NewMonitor(c, b.Settings.Streams, b.faults)
	own := b.health.Observe(c.AsProxy())
	b.identifier = identity.Identifier{
		Cluster: b.Name, Bare: b.health.Observe(c.NoCredential()), Own: own, OwnImpersonates: c.Impersonates,
		Tokens: p.opts.Tokens, AllowAnonymous: p.opts.Settings.AnonymousAuth,
	}
	b.names, b.unshared = identity.NewNames(), newUnshared()
	b.access = access.NewChecker(&b.Settings, metrics.AccessReviews.MustCurryWith(label), func(cause any) { p.notePanic(b.Name, cause) })
	b.writes = writeloop.NewTracker(&b.Settings, log, metrics.WriteLoops.MustCurryWith(label), metrics.WritesBraked.MustCurryWith(label))
	b.cache = cache.New(cache.Options{
		Cluster: b.Name, Server: c.Server(), Own: own, Identity: c.Identity,
		Settings: b.Settings, Budget: p.budget, Log: log, Metrics: metrics,
	})
	shimOptions := shim.Options{Cluster: b.Name, Identity: c.Identity(), Settings: b.Settings, Log: log, Metrics: metrics}
	if c.HasCredential() {
		shimOptions.Own = own
	}
	b.shim = shim.New(shimOptions)

	b.tasks.Go(func() { b.health.Run(b.ctx, b.access.NoteReachable) })
	for _, run := range []func(context.Context){b.access.Run, b.cache.Run, b.shim.Run, b.writes.Run, b.followRBAC} {
		b.tasks.Go(func() { run(b.ctx) })
	}
	return b
}

// followRBAC has decisions reviewed as soon as a right may have been taken away, where the proxy may watch for that.
func (b *backend) followRBAC(ctx context.Context) {
	select {
	case <-b.access.InUse():
	case <-ctx.Done():
		return
	}
	if !b.Cluster.HasCredential() {
		return
	}
	var followers sync.WaitGroup
	for _, resource := range []string{"roles", "rolebindings", "clusterroles", "clusterrolebindings"} {
		collection := apipath.Collection{GroupVersionResource: schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: resource}}
		followers.Go(func() { b.cache.Notify(ctx, collection, b.access.NoteChange) })
	}
	followers.Wait()
}

func (b *backend) stop() {
	b.cancel()
	b.tasks.Wait()
}

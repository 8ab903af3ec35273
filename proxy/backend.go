package proxy

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// backend is all that the proxy runs for one Cluster, for as long as that is served. It owns that cluster's goroutines.
// What depends on the settings is in a setup, which is replaced under the open watches.
type backend struct {
	Name string
	// Cluster is nil if it can't be used. Err then says why, and only the fields down to identifier are set.
	Cluster *cluster.Cluster
	Err     error

	*common
	log zerolog.Logger
	// faults are those of the cluster as a whole.
	faults     *diagnosis.Latch
	accepted   *acceptedCredentials
	setup      atomic.Pointer[setup]
	identifier identity.Identifier

	// tasks end when the Cluster is no longer served, and its watches with them.
	tasks      *task.Group
	own        read.Own
	health     *cluster.Monitor
	access     *access.Checker
	names      *identity.Names
	scheduler  *fair.Scheduler
	usage      *usage.Table
	unshared   *unshared
	incidents  *recentRows[incidentKey, status.Incident]
	tokens     identity.TokensInUse
	eventsSent atomic.Uint64
	// reader has the cluster's own lists and watches, and resolver those of its views.
	reader   read.Reader
	resolver *view.Resolver
}

var errLoading = errors.New("it is still loading")

// startBackend starts a member. Its predecessor, which may be nil, is for the caller to stop.
func startBackend(c *common, member Member, predecessor *backend) *backend {
	b := &backend{Name: member.Name, Cluster: member.Cluster, common: c}
	b.log = c.Log.With().Str("cluster", b.Name).Logger()
	b.faults, b.accepted = diagnosis.NewLatch(b.log), newAcceptedCredentials()
	if predecessor != nil {
		b.faults = predecessor.faults // so that a lasting fault is logged once, and its end too
		b.accepted = predecessor.accepted
	}
	if b.Cluster == nil {
		b.setup.Store(&setup{settings: member.Settings})
		b.identifier = identity.Identifier{
			Cluster: b.Name, Tokens: c.Tokens, ProxyImpersonates: func() bool { return false },
		}
		b.Err = cmp.Or(member.Err, errLoading)
		b.faults.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: b.Name}, b.Err))
		return b
	}
	b.build()
	b.setup.Store(b.startSetup(member.Settings, nil, predecessor != nil && predecessor.Cluster != nil))
	monitor := func(ctx context.Context) { b.health.Run(ctx, b.noteProbe) }
	b.tasks = task.Start(monitor, b.access.Run, b.names.Run, b.resolver.Run, b.usage.Run)
	return b
}

// build makes the parts that last, and starts none of them.
func (b *backend) build() {
	panicked := func(cause any) { b.panics.note(b.Name, cause) }
	b.health = cluster.NewMonitor(b.Cluster, func() settings.Streams { return b.rules().Settings.Streams })
	b.own.Transport = &ownWarningFilter{next: b.health.AsProxy(), found: func(warning string) {
		b.log.Warn().Str("warning", warning).Msg("the cluster warns about the proxy's own credential")
	}}
	b.identifier = identity.Identifier{
		Cluster: b.Name, NoCredential: b.health.NoCredential(), AsProxy: b.own.Transport,
		IsOwn:             b.Cluster.IsOwnCredential,
		ProxyImpersonates: b.Cluster.Impersonates, Tokens: b.Tokens, AllowAnonymous: b.Settings.AnonymousAuth,
		Certificates: identity.Certificates{
			Holds: b.Cluster.HoldsCertificate, Everywhere: b.Settings.AcceptClusterCertificates,
		},
	}
	b.names = identity.NewNames(func(err error) { b.access.CountNameLookup(err) })
	b.access = access.NewChecker(access.Options{
		Rules: b.rules, Own: b.own, Premises: current{b}, Names: b.names, Log: b.log, Panicked: panicked,
		Reviews: b.metrics.AccessReviews.MustCurryWith(prometheus.Labels{"cluster": b.Name}),
	})
	b.scheduler = fair.NewScheduler(b.seats)
	b.usage, b.unshared = usage.NewTable(b.Cluster.Traffic()), newUnshared()
	b.incidents = newRecentRows[incidentKey, status.Incident](maxIncidents, incidentAge)

	cached := read.InTurn(current{b})
	b.reader = b.access.Reader(cached)
	b.resolver = view.NewResolver(view.Options{
		Cache: cached, Access: b.access, Rules: b.rules, Own: b.own, Observe: current{b}.Observe,
		Memory: holdLists, Starting: b.health.Starting, Panicked: panicked,
		Charge: b.budget.Charge, Health: b.health.Health, Draining: errDraining,
	})
}

func (b *backend) rules() read.Rules { return b.setup.Load().rules() }

func (b *backend) noteProbe(health *cluster.Health, fault *status.Fault) {
	if fault == nil {
		b.faults.Heal()
		b.setup.Load().examine()
	} else {
		b.faults.Fail(fault)
	}
	b.access.NoteHealth(health)
}

// name is "" for the nil backend of a request that names no cluster.
func (b *backend) name() string {
	if b == nil {
		return ""
	}
	return b.Name
}

// serves reports whether the backend, which may be nil, is that of the member's Cluster.
func (b *backend) serves(member Member) bool {
	return b != nil && b.Cluster != nil && b.Cluster == member.Cluster
}

// stop ends the cluster's watches and its work, and waits for that work.
func (b *backend) stop() {
	if b.Cluster != nil {
		b.tasks.Stop()
		b.watches.endAll(b)
		b.setup.Load().stop(nil)
		b.tasks.Wait()
	}
}

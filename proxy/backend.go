package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/documents"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/usage"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
)

// backend is all that the proxy runs for one cluster. It owns that cluster's goroutines.
// A backend is replaced, never changed, when its member changes. The open watches outlast that if the Cluster does.
type backend struct {
	Member
	// faults are those of the cluster as a whole.
	faults     *diagnosis.Latch
	accepted   *acceptedCredentials
	identifier identity.Identifier

	// The rest is set only if there is a Cluster.
	*core
	*lineage
	forwarder *forwarder
	shim      *shim.Shim
	documents *documents.Keeper
	writes    *writeloop.Tracker
	handlers  map[classify.Handler]handler
	views     *viewHandler
	// stopOwn ends the work that is not the core's, and waits for it.
	stopOwn func()
}

// lineage is what all the backends of one Cluster share.
type lineage struct {
	// serving ends when the Cluster is no longer served, and its watches with it.
	serving    context.Context
	endServing context.CancelFunc
	eventsSent atomic.Uint64
	usage      *usage.Table
	tokens     identity.TokensInUse
	scheduler  *fair.Scheduler
}

var errLoading = errors.New("it is still loading")

// startBackend starts a member. Its predecessor, which may be nil, is for the caller to stop.
func startBackend(c *common, member Member, predecessor *backend) *backend {
	log := c.Log.With().Str("cluster", member.Name).Logger()
	b := &backend{Member: member, faults: diagnosis.NewLatch(log), accepted: newAcceptedCredentials()}
	if predecessor != nil {
		b.faults = predecessor.faults // so that a lasting fault is logged once, and its end too
		b.accepted = predecessor.accepted
	}
	if b.Cluster == nil {
		b.identifier = identity.Identifier{
			Cluster: b.Name, Tokens: c.Tokens, ProxyImpersonates: func() bool { return false },
		}
		b.Err = cmp.Or(b.Err, errLoading)
		b.faults.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: b.Name}, b.Err))
		return b
	}

	if predecessor != nil && predecessor.Cluster == b.Cluster {
		b.lineage, b.core = predecessor.lineage, predecessor.core
	} else {
		b.lineage = &lineage{scheduler: fair.NewScheduler(c.seats)}
		b.usage = usage.NewTable(b.Cluster.Traffic())
		b.serving, b.endServing = context.WithCancel(context.Background())
	}
	needsCore := b.core == nil || !b.suits(member)
	if needsCore {
		b.core = newCore(c, member, log, predecessor != nil && predecessor.core != nil)
	}
	b.build(c, log)
	b.keeper.Store(b.documents)
	if needsCore {
		b.start(b.faults, c.refresh)
	}
	b.handlers, b.views = b.newHandlers(b.serving, c)
	b.stopOwn = task.Start(b.shim.Run, b.writes.Run, b.usage.Run).Close
	return b
}

// build makes the backend's own parts, and starts none of them.
func (b *backend) build(c *common, log zerolog.Logger) {
	label := prometheus.Labels{"cluster": b.Name}
	b.identifier = identity.Identifier{
		Cluster: b.Name, NoCredential: b.health.NoCredential(), AsProxy: b.asProxy,
		IsOwn:             b.Cluster.IsOwnCredential,
		ProxyImpersonates: b.Cluster.Impersonates, Tokens: c.Tokens, AllowAnonymous: c.Settings.AnonymousAuth,
		Certificates: identity.Certificates{
			Holds: b.Cluster.HoldsCertificate, Everywhere: c.Settings.AcceptClusterCertificates,
		},
	}
	b.writes = writeloop.NewTracker(&b.Settings, log,
		c.metrics.WriteLoops.MustCurryWith(label), c.metrics.WritesBraked.MustCurryWith(label))
	b.shim = shim.New(shim.Options{
		Cluster: b.Name, Own: b.credential(), Identity: b.Cluster.Identity(),
		Settings: b.Settings, Log: log, Metrics: c.metrics,
	})
	b.documents = documents.NewKeeper(documents.Options{
		Store: c.documents, Starting: b.health.Starting, MaxStaleness: b.Settings.Streams.MaxStaleness,
	})
}

// newHandlers returns a handler for each name that a plan can give, and the one that stands before them
// under /views. Their watches end when ctx does.
func (b *backend) newHandlers(ctx context.Context, c *common) (map[classify.Handler]handler, *viewHandler) {
	forwarder := &forwarder{
		explainer: explainer{cluster: b.Name, proxyIdentity: b.Cluster.Identity, names: b.names, accepted: b.accepted},
		server:    b.Cluster.Server(), origins: c.origins, readAhead: c.readAhead, tokens: &b.tokens,
		dropper: c.dropper, starting: b.health.Starting, unbelieved: b.cache.Doubts, observe: b.cache.Observe,
	}
	b.forwarder = forwarder
	authorizer := &authorizer{core: b.core, forwarder: forwarder}
	documents := &documentHandler{shim: b.shim, forwarder: forwarder}
	if b.Settings.Mode != settings.ModeForward {
		documents.keeper = b.documents
	}
	writes := &writeHandler{tracker: b.writes, names: b.names, forwarder: forwarder}
	turns := turns{scheduler: b.scheduler, names: b.names}
	lists := &listHandler{cache: b.cache, authorizer: authorizer, forwarder: forwarder, turns: turns}
	watches := &watchHandler{
		cache: b.cache, authorizer: authorizer, forwarder: forwarder, turns: turns, names: b.names, sent: &b.eventsSent,
		socket: deliver.Socket{
			PingInterval: c.Settings.WebSocketPingInterval, StallTimeout: c.Settings.StalledConsumerTimeout,
		},
		ended: func(cause string) {
			if c.isServed(b.Name) { // a cluster that was removed has no series
				c.metrics.WatchesEnded.WithLabelValues(b.Name, cause).Inc()
			}
		},
	}
	watch := c.watches.track(ctx, b.Name, watches.serve)
	forwardWatch := func(w *answer.Writer, r *request, _ *openWatch) { forwarder.serve(w, r) }

	handlers := map[classify.Handler]handler{
		classify.Forward:         forwarder.serve,
		classify.Document:        documents.serve,
		classify.Write:           writes.serve,
		classify.SharedGet:       lists.serveGet,
		classify.SharedList:      lists.serveShared,
		classify.PolledList:      lists.servePolled,
		classify.SharedWatch:     watch,
		classify.DedicatedWatch:  watch,
		classify.PolledWatch:     watch,
		classify.ForwardedWatch:  c.watches.track(ctx, b.Name, forwardWatch),
		classify.RefuseSelectors: refuseSelectors(c.Settings.MaxSelectorBytes),
	}
	return handlers, &viewHandler{
		core: b.core, forwarder: forwarder, lists: lists, watches: watches, ordinary: handlers,
		catalog: &c.views,
		track:   func(next watchServer) handler { return c.watches.track(ctx, b.Name, next) },
	}
}

func refuseSelectors(limit int64) handler {
	message := fmt.Sprintf("the selectors are longer than watchproxy's --max-selector-bytes, which is %d", limit)
	return func(w *answer.Writer, r *request) {
		w.Refuse(r.plan.Reason, answer.NewStatus(http.StatusRequestURITooLong, message))
	}
}

// name is "" for the nil backend of a request that names no cluster.
func (b *backend) name() string {
	if b == nil {
		return ""
	}
	return b.Name
}

// serves reports whether the backend, which may be nil, can go on serving the member.
func (b *backend) serves(member Member) bool {
	return b != nil && member.Cluster != nil && b.Cluster == member.Cluster && b.suits(member) &&
		reflect.DeepEqual(b.Settings, member.Settings)
}

// stop ends what the successor, which may be nil, has not kept, and waits for that work.
func (b *backend) stop(successor *backend) {
	if b.Cluster == nil {
		return
	}
	b.stopOwn()
	switch {
	case successor == nil || successor.lineage != b.lineage:
		b.endServing()
		b.stopCore()
	case successor.core != b.core:
		b.handOver(successor.core)
		b.stopCore()
	}
}

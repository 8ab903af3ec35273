package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/deliver"
	"github.com/watchproxy/watchproxy/proxy/internal/documents"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
	"github.com/watchproxy/watchproxy/status"
)

// backend is all that the proxy runs for one cluster. It owns that cluster's goroutines.
// A backend is replaced, never changed, when its member changes.
type backend struct {
	Member
	// faults are those of the cluster as a whole.
	faults *diagnosis.Latch
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	// The rest is set only if there is a Cluster.
	identifier identity.Identifier
	names      *identity.Names
	health     *cluster.Monitor
	shim       *shim.Shim
	documents  *documents.Keeper
	access     *access.Checker
	cache      *cache.Cache
	writes     *writeloop.Tracker
	unshared   *unshared
	eventsSent atomic.Uint64
	handlers   map[classify.Handler]handler
}

var errLoading = errors.New("it is still loading")

// startBackend starts a member. Its predecessor, which may be nil, is for the caller to stop.
func startBackend(c *common, member Member, predecessor *backend) *backend {
	log := c.Log.With().Str("cluster", member.Name).Logger()
	ctx, cancel := context.WithCancel(context.Background())
	b := &backend{Member: member, faults: diagnosis.NewLatch(log), cancel: cancel}
	if predecessor != nil {
		b.faults = predecessor.faults // so that a lasting fault is logged once, and its end too
	}
	if b.Cluster == nil {
		b.Err = cmp.Or(b.Err, errLoading)
		b.faults.Fail(diagnosis.Of(diagnosis.Attempt{Cluster: b.Name}, b.Err))
		return b
	}
	if b.Settings.Mode == settings.ModeCache && !b.Settings.NoCache.Match(schema.GroupResource{Resource: "secrets"}) {
		log.Warn().Msg("Secrets will be held in memory: --no-cache replaces its default, " +
			"so name secrets there too to keep them out")
	}

	b.build(c, log, predecessor)
	b.handlers = b.newHandlers(ctx, c)
	b.tasks.Go(func() { b.health.Run(ctx, b.noteProbe) })
	for _, run := range []func(context.Context){b.access.Run, b.cache.Run, b.shim.Run, b.writes.Run, b.names.Run} {
		b.tasks.Go(func() { run(ctx) })
	}
	return b
}

// build makes the backend's parts, and starts none of them.
func (b *backend) build(c *common, log zerolog.Logger, predecessor *backend) {
	label := prometheus.Labels{"cluster": b.Name}
	b.health = cluster.NewMonitor(b.Cluster, b.Settings.Streams)
	asProxy := &ownWarningFilter{next: b.health.AsProxy(), found: func(warning string) {
		log.Warn().Str("warning", warning).Msg("the cluster warns about the proxy's own credential")
	}}
	b.identifier = identity.Identifier{
		Cluster: b.Name, NoCredential: b.health.NoCredential(), AsProxy: asProxy,
		ProxyImpersonates: b.Cluster.Impersonates, Tokens: c.Tokens, AllowAnonymous: c.Settings.AnonymousAuth,
		Certificates: identity.Certificates{
			Own: b.Cluster.ClientCertificate, Everywhere: c.Settings.AcceptClusterCertificates,
		},
	}
	var credential http.RoundTripper
	if b.Cluster.HasCredential() {
		credential = asProxy
	}
	b.access = access.NewChecker(access.Options{
		Settings: &b.Settings, AsProxy: credential, Reviews: c.Metrics.AccessReviews.MustCurryWith(label),
		Panicked: func(cause any) { c.panics.note(b.Name, cause) },
	})
	b.names, b.unshared = identity.NewNames(b.access.CountNameLookup), newUnshared()
	b.writes = writeloop.NewTracker(&b.Settings, log,
		c.Metrics.WriteLoops.MustCurryWith(label), c.Metrics.WritesBraked.MustCurryWith(label))
	b.cache = cache.New(cache.Options{
		Cluster: b.Name, Server: b.Cluster.Server(), Own: asProxy, Identity: b.Cluster.Identity,
		Successor: predecessor != nil && predecessor.cache != nil,
		Settings:  b.Settings, Budget: c.budget, Log: log, Metrics: c.Metrics,
	})
	b.shim = shim.New(shim.Options{
		Cluster: b.Name, Own: credential, Identity: b.Cluster.Identity(),
		Settings: b.Settings, Log: log, Metrics: c.Metrics,
	})
	b.documents = documents.NewKeeper(documents.Options{
		Store: c.documents, Starting: b.health.Starting, MaxStaleness: b.Settings.Streams.MaxStaleness,
	})
}

// newHandlers returns a handler for each name that a plan can give. Their watches end when ctx does.
func (b *backend) newHandlers(ctx context.Context, c *common) map[classify.Handler]handler {
	forwarder := &forwarder{
		explainer: explainer{cluster: b.Name, proxyIdentity: b.Cluster.Identity, names: b.names},
		server:    b.Cluster.Server(), origins: c.origins, readAhead: c.readAhead,
		starting: b.health.Starting, unbelieved: b.cache.Doubts, observe: b.cache.Observe,
	}
	authorizer := &authorizer{checker: b.access, forwarder: forwarder}
	documents := &documentHandler{shim: b.shim, forwarder: forwarder}
	if b.Settings.Mode != settings.ModeForward {
		documents.keeper = b.documents
	}
	writes := &writeHandler{tracker: b.writes, names: b.names, forwarder: forwarder}
	lists := &listHandler{cache: b.cache, authorizer: authorizer, forwarder: forwarder}
	watches := &watchHandler{
		cache: b.cache, authorizer: authorizer, forwarder: forwarder, names: b.names, sent: &b.eventsSent,
		socket: deliver.Socket{
			PingInterval: c.Settings.WebSocketPingInterval, StallTimeout: c.Settings.StalledConsumerTimeout,
		},
		ended: func(cause string) {
			if c.isServed(b.Name) { // a cluster that was removed has no series
				c.Metrics.WatchesEnded.WithLabelValues(b.Name, cause).Inc()
			}
		},
	}
	watch := c.watches.track(ctx, b.Name, watches.serve)
	forwardWatch := func(w *answer.Writer, r *request, _ *openWatch) { forwarder.serve(w, r) }

	return map[classify.Handler]handler{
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
}

func refuseSelectors(limit int64) handler {
	message := fmt.Sprintf("the selectors are longer than watchproxy's --max-selector-bytes, which is %d", limit)
	return func(w *answer.Writer, r *request) {
		w.Refuse(r.plan.Reason, answer.NewStatus(http.StatusRequestURITooLong, message))
	}
}

// noteProbe is told the outcome of each health probe.
func (b *backend) noteProbe(state status.ClusterState, fault *status.Fault) {
	b.documents.NoteReachable(state != status.ClusterDown)
	if fault == nil {
		b.faults.Heal()
	} else {
		b.faults.Fail(fault)
	}
	b.access.NoteReachable(state != status.ClusterDown)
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
	return b != nil && member.Cluster != nil && b.Cluster == member.Cluster &&
		reflect.DeepEqual(b.Settings, member.Settings)
}

// stop ends the backend's work and its watches, and waits for the work.
func (b *backend) stop() {
	b.cancel()
	b.tasks.Wait()
}

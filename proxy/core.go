package proxy

import (
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
	"github.com/watchproxy/watchproxy/proxy/internal/documents"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/proxy/internal/view"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// core is the part of a backend that open watches depend on: the cache, the access checks and the cluster's health.
// The next backend keeps it if an edit leaves it alone. Otherwise its watches move to that backend's core.
type core struct {
	settings      settings.Cluster
	hasCredential bool
	premises      cluster.Premises
	// unchanged ends when a gateway takes the API server's place, or leaves it.
	unchanged context.Context
	// asProxy carries the proxy's credential, if there is one.
	asProxy  http.RoundTripper
	health   *cluster.Monitor
	access   *access.Checker
	names    *identity.Names
	cache    *cache.Cache
	unshared *unshared
	scopes   *view.Resolver
	// keeper is that of the latest backend, since what it keeps has passed that backend's shim.
	keeper atomic.Pointer[documents.Keeper]

	// replaced ends once successor is set.
	replaced     context.Context
	markReplaced context.CancelFunc
	successor    *core
	// stopCore ends the core's work, and waits for it.
	stopCore func()
}

// coreSettings leaves out the settings that a core doesn't read.
func coreSettings(s settings.Cluster) settings.Cluster {
	s.WriteLoop, s.WriteLoopResourceLimit, s.WriteLoopObjectLimit, s.Shim = settings.WriteLoopOff, 0, 0, settings.Shim{}
	return s
}

// newCore starts nothing.
func newCore(c *common, member Member, log zerolog.Logger, isSuccessor bool) *core {
	k := &core{settings: member.Settings, hasCredential: member.Cluster.HasCredential(), unshared: newUnshared()}
	k.replaced, k.markReplaced = context.WithCancel(context.Background())
	k.premises = member.Cluster.Premises(k.settings.Assume)
	k.unchanged = k.premises.Unchanged()
	k.health = cluster.NewMonitor(member.Cluster, k.settings.Streams)
	k.asProxy = &ownWarningFilter{next: k.health.AsProxy(), found: func(warning string) {
		log.Warn().Str("warning", warning).Msg("the cluster warns about the proxy's own credential")
	}}
	k.access = access.NewChecker(access.Options{
		Settings: &k.settings, AsProxy: k.credential(), Premises: k.premises, Log: log,
		Reviews:  c.metrics.AccessReviews.MustCurryWith(prometheus.Labels{"cluster": member.Name}),
		Panicked: func(cause any) { c.panics.note(member.Name, cause) },
	})
	k.names = identity.NewNames(k.access.CountNameLookup)
	k.cache = cache.New(cache.Options{
		Cluster: member.Name, Server: member.Cluster.Server(), Own: sharedTransport{k.premises, k.asProxy},
		Identity: member.Cluster.Identity,
		Settings: k.settings, Budget: c.budget, Log: log, Metrics: c.metrics, Successor: isSuccessor,
		Moved: member.Cluster.Moved,
	})
	var watchNamespaces view.WatchNamespaces
	if k.hasCredential {
		watchNamespaces = k.watchNamespaces
	}
	selections := view.NewSelections(watchNamespaces, k.settings.Streams.MaxBackoff, func(cause any) { c.panics.note(member.Name, cause) })
	k.scopes = view.NewResolver(k.access, selections, k.health.Starting)
	return k
}

// watchNamespaces opens a streaming list for the proxy itself, which shares its stream with the consumers'.
func (k *core) watchNamespaces(ctx context.Context, selector query.Selector) (*cache.Watcher, error) {
	read := &cache.Request{Accept: wire.MetadataAccept, Consumer: k.asProxy}
	read.GroupVersionResource = schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
	read.Options = query.Options{
		Watch: true, Selector: selector, Bookmarks: true,
		SendInitialEvents: new(true), Match: metav1.ResourceVersionMatchNotOlderThan,
	}
	read.Preference, _ = wire.Negotiate(read.Accept, true)
	read.Unshared = k.whyNotShared(read.Collection)
	return k.cache.Watch(ctx, read)
}

func (k *core) rules(maxSelectorBytes int64, sameAnswers bool) classify.Cluster {
	return classify.Cluster{
		Settings: &k.settings, HasCredential: k.hasCredential, SameAnswers: sameAnswers, MaxSelectorBytes: maxSelectorBytes,
	}
}

func (k *core) whyNotShared(c apipath.Collection) source.Reason {
	return k.rules(0, k.premises.Holds(status.SameAnswers)).WhyNotShared(c.GroupResource())
}

// credential is asProxy, or nil if that would be anonymous.
func (k *core) credential() http.RoundTripper {
	if !k.hasCredential {
		return nil
	}
	return k.asProxy
}

// start tells faults of the outcome of each health probe. It calls unsuited if the core must be replaced.
func (k *core) start(faults *diagnosis.Latch, unsuited func()) {
	examine := sync.OnceFunc(k.premises.Examine)
	probed := func(state status.ClusterState, fault *status.Fault) {
		k.keeper.Load().NoteReachable(state != status.ClusterDown)
		if fault == nil {
			faults.Heal()
			examine()
		} else {
			faults.Fail(fault)
		}
		k.access.NoteReachable(state != status.ClusterDown)
	}
	monitor := func(ctx context.Context) { k.health.Run(ctx, probed) }
	unfollow := context.AfterFunc(k.unchanged, unsuited)
	stop := task.Start(monitor, k.access.Run, k.cache.Run, k.names.Run, k.scopes.Selections.Run).Close
	k.stopCore = func() {
		unfollow()
		stop()
	}
}

// suits reports whether the core is what a member of the same cluster would get.
func (k *core) suits(member Member) bool {
	return k.unchanged.Err() == nil && k.hasCredential == member.Cluster.HasCredential() &&
		reflect.DeepEqual(coreSettings(k.settings), coreSettings(member.Settings))
}

// handOver has the open watches move to a core of the same cluster, as they do once this one is stopped.
func (k *core) handOver(next *core) {
	k.cache.HandOver(next.cache, next.whyNotShared)
	k.successor = next
	k.markReplaced()
}

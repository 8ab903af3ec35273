package proxy

import (
	"context"
	"net/http"
	"reflect"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/proxy/internal/documents"
	"github.com/watchproxy/watchproxy/proxy/internal/writeloop"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/shim"
	"github.com/watchproxy/watchproxy/status"
)

// setup is the part of a backend that is made from its settings. It never changes.
type setup struct {
	settings settings.Cluster
	*sharing
	shim      *shim.Shim
	documents *documents.Keeper
	writes    *writeloop.Tracker
	tasks     *task.Group
}

// sharing is the cache, and what it rests on. The next setup keeps it if an edit leaves all that alone.
type sharing struct {
	cacheSettings settings.Cluster
	hasCredential bool
	premises      cluster.Premises
	// unchanged ends when a gateway takes the API server's place, or leaves it.
	unchanged context.Context
	// examine has the premises checked, the first time that it is called.
	examine func()
	cache   *cache.Cache
	// stopCache ends the cache's work, and waits for it.
	stopCache func()
}

// forCache leaves out the settings that neither the cache nor the access checks read.
func forCache(s settings.Cluster) settings.Cluster {
	s.WriteLoop, s.WriteLoopResourceLimit, s.WriteLoopObjectLimit, s.Shim = settings.WriteLoopOff, 0, 0, settings.Shim{}
	return s
}

// configure brings the backend up to date with its settings, its credential and its server. Open watches move to
// the new cache, if there is one. It returns a function that stops what has been replaced, and waits for that.
func (b *backend) configure(s settings.Cluster) (stopOld func()) {
	old := b.setup.Load()
	kept := old.sharing
	if kept.unchanged.Err() != nil || kept.hasCredential != b.Cluster.HasCredential() ||
		!reflect.DeepEqual(kept.cacheSettings, forCache(s)) {
		kept = nil
	}
	if kept != nil && reflect.DeepEqual(old.settings, s) {
		return func() {}
	}
	next := b.startSetup(s, kept, true)
	b.setup.Store(next)
	if kept == nil {
		b.access.Reset()
		b.health.ProbeSoon()
		old.cache.HandOver(next.cache)
	}
	return func() { old.stop(kept) }
}

// startSetup makes a new cache unless it is given one to keep.
func (b *backend) startSetup(s settings.Cluster, kept *sharing, isSuccessor bool) *setup {
	next := &setup{settings: s, sharing: kept}
	if kept == nil {
		next.sharing = b.startSharing(s, isSuccessor)
	}
	label := prometheus.Labels{"cluster": b.Name}
	next.writes = writeloop.NewTracker(&next.settings, b.log,
		b.metrics.WriteLoops.MustCurryWith(label), b.metrics.WritesBraked.MustCurryWith(label))
	filler := shim.Options{Cluster: b.Name, Identity: b.Cluster.Identity(), Settings: s, Log: b.log, Metrics: b.metrics}
	if next.hasCredential {
		filler.Own = b.own.Transport
	}
	next.shim = shim.New(filler)
	next.documents = documents.NewKeeper(documents.Options{
		Store: b.documents, Starting: b.health.Starting,
		IsStale: func() bool { return b.health.Health().IsStale(s.Streams.MaxStaleness) },
	})
	next.tasks = task.Start(next.shim.Run, next.writes.Run)
	return next
}

func (b *backend) startSharing(s settings.Cluster, isSuccessor bool) *sharing {
	k := &sharing{
		cacheSettings: forCache(s), hasCredential: b.Cluster.HasCredential(), premises: b.Cluster.Premises(s.Assume),
	}
	k.unchanged, k.examine = k.premises.Unchanged(), sync.OnceFunc(k.premises.Examine)
	k.cache = cache.New(cache.Options{
		Cluster: b.Name, Server: b.Cluster.Server(), Identity: b.Cluster.Identity, Moved: b.Cluster.Moved,
		Own: read.Own{Transport: sharedTransport{k.premises, b.own.Transport}}, Rules: k.rules,
		Budget: b.budget, Log: b.log, Metrics: b.metrics, Successor: isSuccessor,
	})
	unfollow, running := context.AfterFunc(k.unchanged, b.refresh), task.Start(k.cache.Run)
	k.stopCache = func() {
		unfollow()
		running.Close()
	}
	return k
}

func (k *sharing) rules() read.Rules {
	return read.Rules{
		Settings: &k.cacheSettings, HasCredential: k.hasCredential, SameAnswers: k.premises.Holds(status.SameAnswers),
	}
}

// stop ends all but what has been kept, which may be nil.
func (s *setup) stop(kept *sharing) {
	s.tasks.Close()
	if s.sharing != kept {
		s.stopCache()
	}
}

// current stands for the cache and the premises of whichever setup a backend has at the time.
type current struct{ b *backend }

func (c current) List(ctx context.Context, r read.Request) (*read.Page, error) {
	return c.b.setup.Load().cache.List(ctx, r)
}

func (c current) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	return c.b.setup.Load().cache.Watch(ctx, r)
}

func (c current) Observe(next http.RoundTripper) http.RoundTripper {
	return c.b.setup.Load().cache.Observe(next)
}

func (c current) Check(ctx context.Context, name status.PremiseName) (bool, error) {
	return c.b.setup.Load().premises.Check(ctx, name)
}

func (c current) Holds(name status.PremiseName) bool { return c.b.setup.Load().premises.Holds(name) }

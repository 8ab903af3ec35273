package server

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/tunnel"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// catchUpTime bounds what a slow hub adds to a connection. After that the hub is not asked for hubPause.
	catchUpTime, hubPause = time.Second, 10 * time.Second
	// newAddressWait is how long a CONNECT for an unknown address waits for its Secret, once in each unknownLife.
	newAddressWait, unknownLife, maxUnknown = 250 * time.Millisecond, time.Hour, 1024
	// Anybody may send a CONNECT, so this bounds the lists that those cost the hub.
	listsPerSecond, listBurst = 20, 200
)

// catcher closes a race. A controller and the proxy are told of a Secret's edit at the same moment, and the controller
// connects anew at once. If the proxy were the later one, it would show a certificate that is no longer trusted, or
// refuse a new client certificate.
type catcher struct {
	hub     kube.Client
	now     *atomic.Pointer[published]
	lists   *rate.Limiter
	unknown *cache.LRUExpireCache
	// pausedUntil is in Unix nanoseconds.
	pausedUntil atomic.Int64
}

func newCatcher(hub kube.Client, now *atomic.Pointer[published]) *catcher {
	return &catcher{
		hub: hub, now: now, lists: rate.NewLimiter(listsPerSecond, listBurst), unknown: cache.NewLRUExpireCache(maxUnknown),
	}
}

func (c *catcher) catchUp(ctx context.Context, address string) {
	now := c.now.Load()
	if now.table.At(address) == nil {
		c.awaitAddress(ctx, address)
		return
	}
	names := map[string][]string{}
	for _, served := range now.table.At(address) {
		if s := now.secrets[served.Name]; s != nil {
			names[s.Namespace] = append(names[s.Namespace], s.Name)
		}
	}
	if len(names) == 0 || time.Now().UnixNano() < c.pausedUntil.Load() || !c.lists.Allow() {
		return
	}
	limited, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	versions := c.readVersions(limited, names)
	isBehind := func(served *tunnel.Cluster) bool { return wire.ParseVersion(served.Version) < versions[served.Secret] }
	c.await(limited, func(t *tunnel.Table) bool { return !slices.ContainsFunc(t.At(address), isBehind) })
	if limited.Err() != nil && ctx.Err() == nil {
		c.pausedUntil.Store(time.Now().Add(hubPause).UnixNano())
	}
}

// readVersions takes the Secrets' names by namespace, and returns what it can read by NAMESPACE/NAME.
func (c *catcher) readVersions(ctx context.Context, names map[string][]string) map[string]uint64 {
	versions := map[string]uint64{}
	for namespace, wanted := range names {
		sole := ""
		if len(wanted) == 1 {
			sole = wanted[0]
		}
		secrets, _ := clustersecret.ListMetadata(ctx, c.hub, namespace, sole) // the watch reports a hub that fails
		for _, s := range secrets {
			versions[namespace+"/"+s.Name] = wire.ParseVersion(s.ResourceVersion)
		}
	}
	return versions
}

func (c *catcher) awaitAddress(ctx context.Context, address string) {
	const maxAddressBytes = 300 // a longer one is no host's, and must not be kept
	if _, isKnown := c.unknown.Get(address); isKnown || len(address) > maxAddressBytes {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, newAddressWait)
	defer cancel()
	c.await(ctx, func(t *tunnel.Table) bool { return t.At(address) != nil })
	c.unknown.Add(address, true, unknownLife)
}

func (c *catcher) await(ctx context.Context, isCurrent func(*tunnel.Table) bool) {
	for now := c.now.Load(); !isCurrent(now.table); now = c.now.Load() {
		select {
		case <-now.replaced:
		case <-ctx.Done():
			return
		}
	}
}

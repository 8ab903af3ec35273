package cache

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// briefly is how long the cache keeps what costs little to get again: a description
// with no stream, or an unused stream with no objects.
const briefly = 30 * time.Second

// resource is a resource that discovery lists, and its streams. Cache.mu guards the streams.
type resource struct {
	upstream.Resource
	aggregated bool
	described  time.Time
	streams    map[streamKey]*stream
}

// streamKey tells the streams of one resource apart.
type streamKey struct {
	namespace string
	format    wire.Format
	// wholeObjects is set for a Table whose rows hold more than metadata.
	wholeObjects bool
}

func (k streamKey) wide() streamKey {
	k.namespace = ""
	return k
}

func clusterWide(collection apipath.Collection) apipath.Collection {
	collection.Namespace = ""
	return collection
}

// describe finds out what a resource is. Only one that exists is remembered.
func (c *Cache) describe(ctx context.Context, collection apipath.Collection) (*resource, error) {
	collection = clusterWide(collection)
	known := func() *resource {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.resources[collection]
	}
	if res := known(); res != nil {
		return res, nil
	}
	return c.describing.Do(ctx, collection, func() (*resource, error) {
		if res := known(); res != nil {
			return res, nil
		}
		client := c.client(c.opts.Own, collection, "")
		res := &resource{described: time.Now(), streams: map[streamKey]*stream{}}
		var err error
		if res.Resource, err = client.Discover(c.ctx); err != nil {
			return nil, err
		}
		if res.aggregated, err = client.MayBeAggregated(c.ctx, res.Resource); err != nil {
			return nil, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.resources[collection] = res
		return res, nil
	})
}

// keyFor returns the stream that would serve a request, or the Miss that rules one out.
func (res *resource) keyFor(r *Request) (streamKey, error) {
	key := streamKey{namespace: r.Namespace, format: r.Preference.Format}
	key.wholeObjects = key.format.Shape == wire.Table && r.IncludeObject == metav1.IncludeObject
	switch {
	case res.aggregated:
		return key, Miss(source.Aggregated)
	case !res.Watchable:
		return key, Miss(source.Unwatchable)
	case !res.Namespaced && r.Namespace != "":
		return key, Miss(source.UnknownResource)
	case !res.Namespaced && r.Selector.Uses(query.NamespaceField):
		return key, Miss(source.FieldSelector) // some such resources refuse the field, and some don't
	case res.Custom && key.format == wire.Format{Encoding: wire.Protobuf}:
		if key.format.Encoding = wire.JSON; !r.Preference.OrJSON {
			return key, Miss(source.UnknownFormat)
		}
	}
	return key, nil
}

// hold returns the stream for a request, which it starts if need be. The stream may be
// loading or refused. It stays until it is released, unless it is retired.
func (c *Cache) hold(ctx context.Context, r *Request) (*stream, error) {
	for {
		res, err := c.describe(ctx, r.Collection)
		switch code := kubeclient.Code(err); {
		case code == http.StatusNotFound:
			return nil, Miss(source.UnknownResource)
		case kubeclient.IsRefusal(err):
			return nil, Miss(source.ProxyNotAllowed)
		case err != nil:
			return nil, Miss(source.StreamDown)
		}
		key, err := res.keyFor(r)
		if err != nil {
			return nil, err
		}
		s, err := c.holdIn(res, r, key)
		if errors.Is(err, Miss(source.TooManyStreams)) && c.opts.Budget.makeRoomForStream() {
			s, err = c.holdIn(res, r, key)
		}
		if s != nil || err != nil {
			return s, err
		}
	}
}

// holdIn returns neither stream nor error if the resource has been forgotten meanwhile.
func (c *Cache) holdIn(res *resource, r *Request, key streamKey) (*stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.resources[clusterWide(r.Collection)] != res {
		return nil, nil
	}
	key = c.chooseLocked(res, key)
	if s := res.streams[key]; s != nil && r.Preference.OrJSON && key.format.Shape == wire.Full && errors.Is(s.refusal(), Miss(source.UnknownFormat)) {
		s.touch()
		key = c.chooseLocked(res, streamKey{namespace: r.Namespace, format: wire.Format{Encoding: wire.JSON}})
	}
	s := res.streams[key]
	if s == nil {
		if c.ctx.Err() != nil || !c.opts.Budget.takeStream() {
			return nil, Miss(source.TooManyStreams)
		}
		s = newStream(c, res, r.Collection, key)
		res.streams[key] = s
		defer c.spawn(s.run)
	}
	if key.namespace == r.Namespace {
		s.demanded.Store(true)
	}
	s.holders.Add(1)
	s.touch()
	return s, nil
}

// chooseLocked decides between the stream of a namespace and the cluster-wide one.
func (c *Cache) chooseLocked(res *resource, key streamKey) streamKey {
	wide := res.streams[key.wide()]
	switch {
	case key.namespace == "" || wide != nil && wide.isLive():
		return key.wide()
	case wide != nil && wide.hasFailed():
		wide.touch() // so that it is tried again, and not started anew for each request
		return key
	case res.streams[key] != nil:
		return key
	case wide != nil:
		return key.wide()
	}
	namespaces := 1
	for other := range res.streams {
		if other.wide() == key.wide() {
			namespaces++
		}
	}
	if c.tuning.MergeNamespaces > 0 && namespaces >= c.tuning.MergeNamespaces {
		return key.wide()
	}
	return key
}

// holdAnswered is hold, once the stream has loaded or failed to. A stream that fails
// may have been only the first choice of scope or format, so then it chooses again.
func (c *Cache) holdAnswered(ctx context.Context, r *Request) (*stream, error) {
	var last *stream
	for {
		s, err := c.hold(ctx, r)
		if last != nil {
			last.release()
		}
		if err != nil || s == last || s.awaitAnswer(ctx) {
			return s, err
		}
		last = s
	}
}

// retire takes a stream out of use. Its cursors get the cause once they have read its log.
func (c *Cache) retire(s *stream, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retireLocked(s, cause)
}

func (c *Cache) retireLocked(s *stream, cause error) {
	if s.resource.streams[s.key] != s {
		return
	}
	delete(s.resource.streams, s.key)
	c.opts.Budget.returnStream()
	s.end(cause)
}

// forget retires a stream whose resource is gone, or is no longer what it was. Its siblings
// find that out for themselves: one that is synced waits out a 404 which a new one believes.
func (c *Cache) forget(s *stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.retireLocked(s, errGone)
	if collection := clusterWide(s.client.Collection); c.resources[collection] == s.resource && len(s.resource.streams) == 0 {
		delete(c.resources, collection)
	}
}

func (c *Cache) streams() []*stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []*stream
	for _, res := range c.resources {
		all = slices.AppendSeq(all, maps.Values(res.streams))
	}
	return all
}

// tend applies the time limits, and merges namespaces into cluster-wide streams.
func (c *Cache) tend(now time.Time) {
	c.pages.expire(now)
	c.baselines.expire(now)
	// Cache.mu isn't held meanwhile: a stream that is busy with a large list must hold up no other.
	for _, s := range c.streams() {
		if wide := c.wideFor(s); s.isExpired(now) || wide != nil && wide != s && s.canMergeInto(wide) {
			c.retire(s, errMoved)
		} else {
			s.tend(now)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.resources, func(_ apipath.Collection, res *resource) bool {
		return len(res.streams) == 0 && now.Sub(res.described) > briefly
	})
}

func (c *Cache) wideFor(s *stream) *stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return s.resource.streams[s.key.wide()]
}

// Doubts returns a fault if the cluster's 401, 403 or 404 for a list or watch
// may be that of a server which is still starting, and so should not be passed on.
func (c *Cache) Doubts(collection apipath.Collection, code int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	res := c.resources[clusterWide(collection)]
	if res == nil || !res.Namespaced && collection.Namespace != "" {
		return nil
	}
	for key, s := range res.streams {
		if key.namespace != "" && key.namespace != collection.Namespace {
			continue
		}
		if fault := s.doubts(code); fault != nil {
			return fault
		}
	}
	return nil
}

// streamsFor returns the running streams that could serve a request.
func (c *Cache) streamsFor(r *Request) (found []*stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	res := c.resources[clusterWide(r.Collection)]
	if res == nil {
		return nil
	}
	key, err := res.keyFor(r)
	for _, candidate := range []streamKey{key.wide(), key} {
		if s := res.streams[candidate]; s != nil && err == nil {
			found = append(found, s)
		}
	}
	return found
}

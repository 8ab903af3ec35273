package cache

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// consumer applies its events and checks them. It reads slowly, drops at any event,
// and comes back on either replica, or with a watch straight at the cluster.
type consumer struct {
	*simulation
	id        uint64
	rand      *rand.Rand
	selection kubetest.Selection
	// byField is set if it selects its colour as a node, and not as a label.
	byField   bool
	encoding  wire.Encoding
	bookmarks bool
	dropRate  int
	// credential is "" unless it may have streams of its own. Some consumers have the same.
	credential string

	// given are the UIDs that it has been given since it last started.
	given map[string]bool
	// torn is set when it resumed with a state that the cluster never had, from the midst of
	// initial events or of a difference. The cluster's own events then don't fit either.
	torn bool
	// resumedAt is where its watch resumed. One that began with the state has openedAt, the cluster's version then.
	resumedAt, openedAt uint64
	// evictions is the replica's count as the watch opened.
	evictions int64
	// pinned is the replica that it must come back to, or -1.
	pinned int
	// needsHistory is set from then until the end of that watch.
	needsHistory atomic.Bool

	// heldMu is for the simulation's reads.
	heldMu sync.Mutex
	// version is where it resumes; zero means that it must start again.
	version uint64
	held    map[string]kubetest.Item
}

func newConsumer(s *simulation, id uint64) *consumer {
	r := rand.New(rand.NewPCG(s.seed, 1+id))
	c := &consumer{
		simulation: s, id: id, rand: r, pinned: -1, encoding: pick(r, s.encodings...),
		bookmarks: r.IntN(2) == 0, dropRate: pick(r, 0, 10, 40),
	}
	c.selection.Colour = pick(r, "", "", "red", "red", "blue")
	c.byField = r.IntN(2) == 0
	if !s.hasEvents() { // a merge would take away the history that some consumers of Events need
		c.selection.Namespace = pick(r, "", "", "x", "y")
		c.credential = pick(r, "", "", "alice", "bob")
	}
	return c
}

func (c *consumer) holding() map[string]kubetest.Item {
	c.heldMu.Lock()
	defer c.heldMu.Unlock()
	return maps.Clone(c.held)
}

func (c *consumer) mustStartAgain() bool {
	c.heldMu.Lock()
	defer c.heldMu.Unlock()
	return c.version == 0
}

func (c *consumer) startAgain() {
	c.heldMu.Lock()
	defer c.heldMu.Unlock()
	c.version, c.held, c.given, c.torn = 0, map[string]kubetest.Item{}, map[string]bool{}, false
}

func (c *consumer) run(ctx context.Context) {
	c.startAgain()
	for backoff.Sleep(ctx, pick(c.rand, time.Millisecond, 20*time.Millisecond, 600*time.Millisecond)) {
		index := c.pinned
		if index < 0 {
			index = c.rand.IntN(len(c.replicas))
		}
		values := url.Values{"watch": {"1"}, "resourceVersion": {wire.FormatVersion(c.version)}}
		if c.version == 0 {
			values.Set("resourceVersion", pick(c.rand, "", "0"))
			if c.rand.IntN(2) == 0 {
				c.list(ctx, values.Get("resourceVersion"))
				continue
			}
		}
		c.watch(ctx, index, values)
	}
}

func (c *consumer) request(values url.Values) read.Request {
	if c.selection.Colour != "" && c.byField {
		values.Set("fieldSelector", "spec.nodeName="+c.selection.Colour)
	} else if c.selection.Colour != "" {
		values.Set("labelSelector", "colour="+c.selection.Colour)
	}
	options, err := query.Parse(values)
	if err != nil {
		c.fail("%v", err)
	}
	options.Bookmarks = c.bookmarks
	r := read.Request{Options: options, Accept: string(c.encoding), Caller: readtest.Caller{RoundTripper: c.direct, Name: c.credential}}
	r.MayOwn = c.credential != ""
	r.Version, r.Resource, r.Namespace = "v1", c.model.Resource, c.selection.Namespace
	r.Preference.Encoding = c.encoding
	return r
}

// list takes each page from any replica, and from the cluster when that declines.
func (c *consumer) list(ctx context.Context, resourceVersion string) {
	began, values := c.model.Version(), url.Values{"limit": {pick(c.rand, "2", "2", "500")}, "resourceVersion": {resourceVersion}}
	listed := map[string]kubetest.Item{}
	var list *wire.List
	for list == nil || list.Continue != "" {
		r, from := c.request(values), pick(c.rand, c.replicas...).cache
		direct := r.Client(from.watchers.Server, r.Caller)
		if page, err := from.List(ctx, r); err == nil {
			list = &page.List
		} else if page, err := direct.List(ctx, url.Values{"continue": {r.Continue}}, keepAll); err == nil {
			list = page.List
		} else {
			return
		}
		for _, o := range list.Items {
			listed[o.Key], c.given[o.UID] = kubetest.ItemOf(o), true
		}
		values = url.Values{"limit": {"2"}, "continue": {list.Continue}}
	}

	c.heldMu.Lock()
	defer c.heldMu.Unlock()
	c.version, c.held = wire.ParseVersion(list.ResourceVersion), listed
	c.note("  consumer %d lists %q: %v at %d", c.id, resourceVersion, listed, c.version)
	// After a rewind the model has forgotten the versions that it would be compared at.
	if c.isFaulty() && resourceVersion == "" && c.version < began {
		c.fail("consumer %d got a most-recent list at %d, after a write at %d", c.id, c.version, began)
	}
	if c.isFaulty() && !maps.Equal(listed, c.model.State(c.version, c.selection)) {
		c.fail("consumer %d got a list that the cluster never had", c.id)
	}
}

func (c *consumer) watch(ctx context.Context, index int, values url.Values) {
	r := c.request(values)
	var reader read.Watcher = c.replicas[index].cache
	if c.pinned < 0 && c.rand.IntN(5) == 0 {
		reader = direct{c.replicas[index].cache}
	}
	c.evictions = c.replicas[index].evictions.Load()
	watcher, err := readtest.Open(ctx, reader, r)
	if err != nil {
		return
	}
	defer watcher.Close()
	from, reason := watcher.Source()
	c.note("  consumer %d %v watches replica %d from %q: %s, %s",
		c.id, c.selection, index, r.ResourceVersion, from, reason)
	c.needsHistory.Store(c.pinned >= 0)
	c.torn, c.pinned = c.isTorn(), -1
	if c.resumedAt, c.openedAt = c.version, 0; c.version == 0 {
		c.openedAt = c.model.Version()
	}
	// A dedicated watch's initial events are in key order, as the cluster's are.
	unordered := c.version == 0 && from == source.Dedicated

	for err == nil {
		var batch *wire.Batch
		if batch, err = watcher.Next(); err != nil {
			break
		}
		for event := range c.eventsOf(batch) {
			unordered = unordered && event.Type == watch.Added
			c.apply(event, unordered)
			if c.isFaulty() && c.rand.IntN(100) < c.dropRate && c.drop(watcher, index, unordered) {
				return
			}
		}
		batch.Reset()
		if c.isFaulty() && c.rand.IntN(10) == 0 {
			backoff.Sleep(ctx, 2*time.Second)
			if c.isFaulty() && !unordered && !c.isTorn() && c.rand.IntN(2) == 0 {
				c.timeOut(watcher)
				return
			}
		}
	}
	c.note("  consumer %d is told: %v", c.id, err)
	if unordered || apierrors.IsResourceExpired(err) {
		c.startAgain()
	} else if !errors.Is(err, context.Canceled) && !errors.Is(err, io.EOF) && kube.Code(err) == 0 {
		c.fail("consumer %d's watch ended with %v", c.id, err)
	}
}

// eventsOf reads a batch as it would come over the wire.
func (c *consumer) eventsOf(batch *wire.Batch) iter.Seq[wire.Event] {
	return func(yield func(wire.Event) bool) {
		if batch.Len() == 0 {
			return
		}
		events := (&wire.Decoder{Encoding: c.encoding}).Events(bytes.NewReader(batch.Bytes()))
		for event, end := events.Next(); end == nil && yield(event); event, end = events.Next() {
			continue
		}
	}
}

// timeOut has the proxy end the watch. Its last bookmark must pass over nothing.
func (c *consumer) timeOut(watcher *readtest.Watcher) {
	c.note("  consumer %d's time is up", c.id)
	for event := range c.eventsOf(watcher.Last(context.DeadlineExceeded, c.bookmarks)) {
		if event.Type == watch.Error {
			c.startAgain()
		} else if c.apply(event, false); c.isTorn() {
			c.fail("consumer %d's last bookmark passed over a change", c.id)
		}
	}
}

func (c *consumer) isTorn() bool {
	c.heldMu.Lock()
	defer c.heldMu.Unlock()
	return c.version != 0 && !maps.Equal(c.held, c.model.State(c.version, c.selection))
}

// drop reports whether the consumer drops here.
func (c *consumer) drop(watcher *readtest.Watcher, index int, unordered bool) bool {
	for _, it := range c.holding() {
		// No difference shows that an object left and came back, so another replica's might never take it away.
		if !unordered && c.model.IsAway(it, c.version, c.selection) {
			return false
		}
	}
	if unordered {
		c.startAgain()
	} else if c.model.IsShared(c.version) && c.isTorn() {
		// The cluster can't resume among events of one version. Only a replica that has them all can.
		from, _ := watcher.Source()
		if from != source.Cache || c.replicas[index].evictions.Load() != c.evictions {
			return false
		}
		c.pinned = index
		c.needsHistory.Store(true)
	}
	c.note("  consumer %d drops", c.id)
	return true
}

func (c *consumer) apply(event wire.Event, unordered bool) {
	it := kubetest.ItemOf(event.Object)
	c.note("  consumer %d gets %s %v", c.id, event.Type, it)
	if it.Version < c.version && !unordered {
		c.fail("consumer %d's version went back from %d", c.id, c.version)
	}

	c.heldMu.Lock()
	defer c.heldMu.Unlock()
	c.version = it.Version
	old, held := c.held[it.Key]
	var fits bool
	switch event.Type {
	case watch.Added:
		fits = !held
		c.held[it.Key], c.given[it.UID] = it, true
	case watch.Modified:
		fits = held && old.UID == it.UID
		c.held[it.Key], c.given[it.UID] = it, true
	case watch.Deleted:
		// A stream that was cut among the deletions of a version can't tell which of them a consumer has.
		replayed := it.Version == c.resumedAt && c.given[it.UID] ||
			it.Version <= max(c.resumedAt, c.openedAt) && c.model.IsShared(it.Version)
		fits = held && old.UID == it.UID || replayed
		delete(c.held, it.Key)
	default:
		fits = c.bookmarks
	}
	if event.Type != watch.Deleted && !unordered && !c.torn && c.isFaulty() {
		c.checkDeletionsCameLocked()
	}
	if !fits && !c.torn {
		c.fail("consumer %d got %s %v while it held %v", c.id, event.Type, it, c.held)
	}
}

// checkDeletionsCameLocked fails if the consumer holds what a resume from its version would never take away.
func (c *consumer) checkDeletionsCameLocked() {
	selected := c.model.State(c.version, c.selection)
	for name, it := range c.held {
		if selected[name].UID != it.UID && !c.model.IsAway(it, c.version, c.selection) {
			c.fail("consumer %d is at %d, and still holds %v", c.id, c.version, it)
		}
	}
}

func keepAll(_ bool, o *wire.Object) (*wire.Object, error) { return o, nil }

// direct is a cache whose watches are never shared.
type direct struct{ *Cache }

func (d direct) Watch(ctx context.Context, r read.Request) (read.Watch, error) {
	return d.WatchDirect(ctx, r, source.Miss(source.NoCache))
}

func sharingAll(s settings.Cluster) func() read.Rules {
	return func() read.Rules { return read.Rules{Settings: &s, HasCredential: true, SameAnswers: true} }
}

package watcher

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/poll"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/status"
)

var (
	errPollEnded = expired("a watch by polling can't be resumed: list again")
	errNoRoom    = apierrors.NewServiceUnavailable(
		"watchproxy has no room for the list that a watch by polling must hold: raise --max-cache-bytes")
)

// Polled is the read.Reader of resources that can only be listed.
type Polled struct{ *Config }

// List has the list forwarded, and keeps the answer for the watch that follows.
func (p Polled) List(_ context.Context, r registry.Request) (*read.Page, error) {
	recorder := p.Baselines.Recorder(pollQuestion(&r), r.Client(p.Server, r.Caller))
	return nil, read.Detour{Miss: source.Miss(source.Polled), Transport: recorder}
}

// Watch lists at intervals, on the caller's own credential.
func (p Polled) Watch(ctx context.Context, r registry.Request) (read.Watch, error) {
	release, err := r.Caller.AwaitTurn(ctx, status.WorkDedicatedWatch, 0, nil)
	if err != nil {
		return nil, err
	}
	defer release()
	feed := &pollFeed{
		client: r.Client(p.Server, r.Caller), config: p.Config,
		baselines: p.Baselines, question: pollQuestion(&r), outage: newOutage(p.Cluster, r.Collection),
		account: p.Budget, loan: registry.Borrow(p.Budget, &r),
	}
	opened, err := feed.open(ctx, &r)
	if err != nil {
		feed.close()
		return nil, err
	}
	watch := opened.chain()
	watch.reason = source.Polled
	return watch, nil
}

// pollQuestion is what a list of a polled resource and the watch after it have in common.
func pollQuestion(r *registry.Request) poll.Question {
	return poll.Question{
		Consumer: r.Caller.Key(), Collection: r.Collection, Format: r.Preference.Format,
		Labels: r.Selector.Labels, Fields: r.Selector.Fields,
	}
}

// pollFeed makes a watch out of lists, on the consumer's own credential.
type pollFeed struct {
	client    *kube.CollectionClient
	config    *Config
	baselines *poll.Baselines
	question  poll.Question
	outage    outage
	account   *budget.Account
	// loan counts what is held.
	loan *budget.Loan

	held    []*wire.Object
	pending []wire.Event
	arrived time.Time
}

// list returns the objects, and the feed's own copies of those that have not changed.
func (f *pollFeed) list(ctx context.Context) (kube.Page, error) {
	held := make(map[string]*wire.Object, len(f.held))
	for _, o := range f.held {
		held[o.Key] = o
	}
	claim := f.account.NewClaim()
	defer claim.Release()
	page, err := f.client.List(ctx, nil, func(_ bool, o *wire.Object) (*wire.Object, error) {
		if old := held[o.Key]; old != nil && old.SameContent(o) {
			return old, nil
		}
		if !claim.Grow(o.Size()) {
			return nil, errNoRoom
		}
		return o, nil
	})
	if err == nil {
		f.loan.Resize(poll.Size(page.Items))
	}
	return page, err
}

func (f *pollFeed) open(ctx context.Context, r *registry.Request) (opening, error) {
	page, err := f.list(ctx)
	if err != nil && !kube.IsTransient(err) {
		return opening{}, source.Miss(source.Polled)
	}
	if err != nil {
		return opening{}, err
	}
	opened := opening{feed: f, encoding: page.Type.Encoding, warnings: page.Warnings}

	baseline, remembered := f.baselines.Get(f.question, r.ResourceVersion)
	switch {
	case r.WantsState():
		if r.SendInitialEvents == nil {
			// The consumer may come from a list that had no version, and hold what has gone since.
			f.pending = poll.Vanished(baseline, page.Items)
		}
		f.held, f.arrived = page.Items, time.Now()
		opened.feed = newStateFeed(page.List, r.Bookmarks, f)
	case !r.HasVersion():
		f.held = page.Items
	case remembered:
		f.held = baseline
		f.advance(page.Items)
	default:
		// The cluster's state at that version is no substitute: an event has its object's
		// version, which may be older than other objects that the consumer holds.
		f.close()
		opened.feed = endedFeed{errPollEnded}
	}
	return opened, nil
}

func (f *pollFeed) advance(items []*wire.Object) {
	store.SortByVersion(items)
	deletions, changes := poll.Difference(f.held, items)
	f.pending = append(append(f.pending, deletions...), changes...)
	f.held, f.arrived = items, time.Now()
}

func (f *pollFeed) read(ctx context.Context, batch *wire.Batch) (feed, error) {
	if len(f.pending) == 0 {
		if err := f.poll(ctx); err != nil {
			return nil, err
		}
	}
	for len(f.pending) > 0 && !batch.Full() {
		event := f.pending[0]
		f.pending = f.pending[1:]
		batch.Add(event.Type, event.Object, f.arrived)
		if version := event.Object.ResourceVersion; version != "" {
			// A consumer that comes back with this version holds more than the list that had it.
			f.baselines.Forget(f.question, version)
		}
	}
	return nil, nil
}

// poll waits for its turn, and then lists until that succeeds.
func (f *pollFeed) poll(ctx context.Context) error {
	f.config = f.config.latest()
	if !backoff.Sleep(ctx, f.config.PollInterval) {
		return context.Cause(ctx)
	}
	for {
		page, err := f.list(ctx)
		if err == nil {
			f.outage.end()
			f.advance(page.Items)
			return nil
		}
		if err := f.outage.waitOut(ctx, err); err != nil {
			return err
		}
	}
}

func (*pollFeed) finalBookmark() (*wire.Object, error) { return nil, errPollEnded }

func (f *pollFeed) close() { f.loan.Close() }

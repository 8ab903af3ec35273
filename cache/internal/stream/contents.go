package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
)

// Why a stream ends. Its cursors get the same error, once they have read its log.
var (
	// ErrMoved tells a watcher to go on elsewhere: in another stream, or with a watch of its own.
	ErrMoved = errors.New("the stream has stopped")
	// ErrGone ends a watcher cleanly, so that its retry gets the cluster's own answer.
	ErrGone = errors.New("the resource is gone")
)

const (
	// suspectOutage is long enough for etcd to have been restored, and written past our version.
	suspectOutage = 3 * time.Second
	// definitionLag is how long a server may go on serving a CRD's old form.
	definitionLag = 2 * time.Second
)

// contents holds a stream's present View. Its lock is the stream's only one that readers
// take, and no request, list or selector runs under it.
type contents struct {
	config *Config
	faults *diagnosis.Latch

	mu  sync.Mutex
	now View
	// distrust ends now.Trust.
	distrust context.CancelCauseFunc
	// answered is closed once there is a store, or a failure to get one.
	answered chan struct{}
	// ending is why the stream has stopped, or nil.
	ending error
}

func newContents(config *Config) *contents {
	log := config.Log.With().Stringer("resource", config.Client.GroupResource()).Str("namespace", config.Client.Namespace)
	return &contents{config: config, faults: diagnosis.NewLatch(log.Logger()), answered: make(chan struct{})}
}

func (c *contents) view() View {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, limit := c.now, c.config.Tuning.MaxStaleness
	v.stale = limit > 0 && !v.contact.lost.IsZero() && time.Since(v.contact.lost) > limit
	return v
}

// update changes facts that no waiter needs to hear of.
func (c *contents) update(change func(*View)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.now)
}

// await returns the view once the stream has loaded or failed to, or ctx has ended.
// It reports false if the timeout came first.
func (c *contents) await(ctx context.Context, timeout <-chan time.Time) (v View, over bool) {
	c.mu.Lock()
	answered := c.answered
	c.mu.Unlock()
	select {
	case <-answered:
	case <-ctx.Done():
	case <-timeout:
		return c.view(), false
	}
	return c.view(), true
}

func (c *contents) answer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answerLocked()
}

func (c *contents) answerLocked() {
	select {
	case <-c.answered:
	default:
		close(c.answered)
	}
}

// install publishes a store that has just been listed, in place of old, which is that store
// itself or nil. It reports false if old has been dropped or the stream has stopped meanwhile.
func (c *contents) install(old, listed *store.Store, list lastList) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, now := &c.now, time.Now()
	if v.Stopped || v.Store != old {
		return false
	}
	if old == nil {
		v.Trust, c.distrust = context.WithCancelCause(context.Background())
	}
	if old == nil && v.versions.wasReset {
		v.versions = versions{trustedFrom: listed.Head()}
	}
	v.suspectAt = time.Time{}
	if v.counts.lists > 0 && v.lastList.definition != list.definition {
		v.suspectAt = now.Add(definitionLag)
	}
	v.Store, v.Unshared, v.lastList, v.loadIsLarge, v.mayLag = listed, "", list, false, list.mayLag
	v.contact = contact{last: now, fault: v.contact.fault}
	v.counts.lists, v.counts.verified = v.counts.lists+1, v.counts.reconnects
	c.answerLocked()
	return true
}

// noteContact records that the open watch works, and how many events it has just given.
func (c *contents) noteContact(events uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	contact, now := &c.now.contact, time.Now()
	if !contact.watchOpen {
		return
	}
	if contact.wentDead || !contact.lost.IsZero() && now.Sub(contact.lost) >= suspectOutage {
		c.now.suspectAt = now
	}
	contact.last, contact.lost, contact.wentDead = now, time.Time{}, false
	c.now.counts.events, c.now.mayLag = c.now.counts.events+events, false
	c.faults.Heal()
}

// noteVerified records that the cluster has shown a version no older than the view's, in a request made after that view.
func (c *contents) noteVerified(v View, current uint64) {
	c.update(func(now *View) {
		if now.Store == v.Store {
			now.versions.seen, now.counts.verified = max(now.versions.seen, current), max(now.counts.verified, v.counts.reconnects)
		}
	})
}

// noteExpired remembers that the cluster has refused to watch from a version.
func (c *contents) noteExpired(version uint64, gone error) {
	v := c.view()
	if v.Store == nil || version >= v.Newest() {
		return
	}
	newest := v.Newest()
	c.update(func(now *View) {
		if now.Store == v.Store {
			now.versions.expired = max(now.versions.expired, min(kube.ExpiredUpTo(version, gone), newest))
		}
	})
}

// reset gives up a store that upstream has contradicted, unless that has been done. Its watchers get 410.
func (c *contents) reset(st *store.Store, contradiction error) result {
	cause, trustedFrom := "drift", st.Head()+1
	if errors.Is(contradiction, store.ErrRewound) {
		cause, trustedFrom = "rewind", 0 // the head is now in the future
	} else if errors.Is(contradiction, store.ErrContent) {
		cause = "content"
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.now.Store != st {
		return resultOf(source.Miss(source.StreamDown))
	}
	resource := c.config.Client.GroupResource().String()
	c.config.Metrics.Resets.WithLabelValues(c.config.Name, resource, cause).Inc()
	c.config.Log.Warn().Str("resource", resource).Str("cause", cause).Err(contradiction).
		Msg("reloading a stream; its watchers get 410 and list again")

	expired := apierrors.NewResourceExpired("watchproxy: list again: " + contradiction.Error())
	st.Interrupt(expired)
	c.distrust(expired)
	c.dropStoreLocked(expired)
	c.now.versions = versions{trustedFrom: trustedFrom, wasReset: true}
	c.answered = make(chan struct{})
	return result{outcome: contradicted, err: contradiction, listCause: cause}
}

// dropPast gives up a store that began at a version from which the cluster won't be watched.
// Its watchers wait for the next list, and then get what the cluster says of their own versions.
func (c *contents) dropPast(st *store.Store, gone error) {
	expired := kube.ExpiredUpTo(st.Head(), gone)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.now.Store == st {
		c.now.versions.expired, c.now.contact.failure = expired, nil
		c.answered = make(chan struct{})
		c.dropStoreLocked(ErrMoved)
	}
}

// unshare moves the stream's watchers to watches of their own.
func (c *contents) unshare(why source.Reason) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now.Unshared = why
	c.dropStoreLocked(ErrMoved)
	c.answerLocked()
}

// stop returns why the stream has stopped, which is the first cause that it was given.
func (c *contents) stop(cause error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.now.Stopped {
		c.now.Stopped, c.ending = true, cause
		c.answerLocked()
		c.dropStoreLocked(cause)
	}
	return c.ending
}

func (c *contents) dropStoreLocked(cause error) {
	if st := c.now.Store; st != nil {
		c.now.Store = nil
		st.End(cause)
	}
}

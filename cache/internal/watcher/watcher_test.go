package watcher

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/poll"
	"github.com/watchproxy/watchproxy/cache/internal/registry"
	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var pass = kubetest.Pass

// lab has the model, which begins with x/a at version 11, the proxy's link to it, and the consumers' own.
type lab struct {
	*Config
	t           *testing.T
	model       *kubetest.Cluster
	shared, own *kubetest.Link
	// unshared is what the rules say of the next watch that is opened.
	unshared atomic.Value
}

func inLab(t *testing.T, resource string, test func(*testing.T, *lab)) {
	synctest.Test(t, func(t *testing.T) {
		model := kubetest.NewCluster(resource)
		model.Put("x/a", "red")
		l := &lab{t: t, model: model, shared: model.NewLink(), own: model.NewLink()}
		cluster := &stream.Cluster{
			Identity: func() string { return "" }, Tuning: settings.DefaultCluster().Streams,
			Budget: budget.New(1<<30, 100).NewAccount(), Slots: stream.NewListSlots(4), Received: new(atomic.Uint64),
			Metrics: metrics.New(), OnPanic: func(cause any) { t.Error(cause) },
		}
		server := kube.Server{SilenceTimeout: cluster.Tuning.SilenceTimeout}
		streams := registry.New(registry.Config{AsProxy: l.shared, Cluster: cluster, Server: server})
		defer streams.Close()
		l.Config = &Config{Cluster: cluster, Streams: streams, Baselines: poll.NewBaselines(cluster.Budget), PollInterval: time.Minute}
		l.Left = NewLeft()
		l.Pace, l.Server, l.Rules = NewPace(), server, func() read.Rules { return rulesFor(l.unshared.Load().(source.Reason)) }
		test(t, l)
	})
}

// consumer reads a watcher on a goroutine, as the proxy does.
type consumer struct {
	*readtest.Watcher
	t      *testing.T
	events chan wire.Event
	ended  chan error
}

// rulesFor returns rules under which no resource is shared, for that reason, or every one.
func rulesFor(unshared source.Reason) read.Rules {
	s := settings.DefaultCluster()
	switch unshared {
	case source.NoCache:
		s.NoCache = settings.Resources{"*"}
	case source.ForwardMode:
		s.Mode = settings.ModeForward
	}
	return read.Rules{Settings: &s, HasCredential: unshared != source.NoCredential, SameAnswers: unshared != source.Gateway}
}

// streams is a read.Shared that has only watches.
type streams struct {
	*Config
	read.Reader
}

func (l *lab) request(query string) read.Request {
	r := read.Request{
		Collection: l.model.Collection(""), Options: kubetest.Options(l.t, "watch=1&"+query),
		Accept: string(wire.JSON), Caller: readtest.Caller{RoundTripper: l.own},
	}
	r.Preference.Encoding = wire.JSON
	return r
}

func (l *lab) reader() read.Reader {
	return read.Fallback(streams{Config: l.Config}, Dedicated{l.Config})
}

func (l *lab) try(query string, unshared source.Reason) (*readtest.Watcher, error) {
	if unshared == source.Polled {
		return readtest.Open(l.t.Context(), Polled{l.Config}, l.request(query))
	}
	l.unshared.Store(unshared)
	return readtest.Open(l.t.Context(), l.reader(), l.request(query))
}

func (l *lab) open(query string, unshared source.Reason) *readtest.Watcher {
	l.t.Helper()
	w, err := l.try(query, unshared)
	if err != nil {
		l.t.Fatal(err)
	}
	return w
}

func (l *lab) read(w *readtest.Watcher) *consumer {
	c := &consumer{Watcher: w, t: l.t, events: make(chan wire.Event, 1000), ended: make(chan error, 1)}
	go func() {
		defer w.Close()
		for {
			batch, err := w.Next()
			if err != nil {
				c.ended <- err
				return
			}
			for _, event := range batch.Events() {
				c.events <- event
			}
			batch.Reset()
		}
	}()
	return c
}

func (l *lab) watch(query string) *consumer { return l.read(l.open(query, "")) }

func (c *consumer) expect(events string, reason source.Reason) {
	c.t.Helper()
	synctest.Wait()
	var got []wire.Event
	for len(c.events) > 0 {
		got = append(got, <-c.events)
	}
	kubetest.Equal(c.t, "the events", kubetest.Outline(got), events)
	_, now := c.Source()
	kubetest.Equal(c.t, "the reason", now, reason)
	if len(c.ended) > 0 {
		c.t.Errorf("the watch ended with %v", <-c.ended)
	}
}

func (c *consumer) expectEnd(is func(error) bool) {
	c.t.Helper()
	synctest.Wait()
	if len(c.ended) == 0 {
		c.t.Error("the watch is still open")
	} else if err := <-c.ended; !is(err) {
		c.t.Errorf("the watch ended with %v", err)
	}
}

func TestAWatchBeginsWhereItAsks(t *testing.T) {
	const streaming = "allowWatchBookmarks=1&resourceVersionMatch=NotOlderThan&sendInitialEvents="
	for query, want := range map[string]string{
		"":                   "ADDED x/b 12, ADDED x/a 13, ADDED x/c 14",
		"resourceVersion=0":  "ADDED x/b 12, ADDED x/a 13, ADDED x/c 14",
		"resourceVersion=12": "MODIFIED x/a 13, ADDED x/c 14",
		streaming + "true":   "ADDED x/b 12, ADDED x/a 13, BOOKMARK 13, ADDED x/c 14",
		streaming + "false":  "ADDED x/c 14",
	} {
		inLab(t, "pods", func(_ *testing.T, l *lab) {
			l.watch("")
			l.model.Put("x/b", "red")
			l.model.Put("x/a", "blue")
			pass(time.Second)
			c := l.watch(query)
			l.model.Put("x/c", "red")
			c.expect(want, source.Shared)
		})
	}
}

func TestAVersionThatTheClusterNeverHadOrHasForgottenGets410(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.model.Put("x/b", "red")
		l.model.Expire(0)
		l.watch("resourceVersion=99").expectEnd(apierrors.IsResourceExpired)
		for range 5 {
			c := l.watch("resourceVersion=11")
			pass(time.Second)
			c.expectEnd(apierrors.IsResourceExpired)
		}
		kubetest.Equal(t, "watches", l.own.Count("watch")+l.shared.Count("watch"), 2)
	})
}

func TestAWatcherLeavesARefusedStreamAndComesBack(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		c := l.watch("resourceVersion=11")
		l.shared.Set(kubetest.Faults{Answer: kubetest.Refuse(http.StatusForbidden)})
		l.shared.Cut()
		l.model.Put("x/b", "red")
		pass(l.Tuning.NotFoundTimeout + 5*time.Second)
		c.expect("ADDED x/b 12", source.ProxyNotAllowed)
		l.shared.Set(kubetest.Faults{})
		pass(5 * time.Second)
		l.model.Put("x/c", "red")
		pass(time.Second)
		l.model.Put("x/d", "red")
		c.expect("ADDED x/c 13, ADDED x/d 14", source.Shared)
	})
}

func TestAWatcherOutlivesItsStream(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		c := l.watch("resourceVersion=11")
		l.Streams.Streams()[0].Stop()
		l.model.Put("x/b", "red")
		pass(5 * time.Second)
		l.model.Put("x/c", "red")
		c.expect("ADDED x/b 12, ADDED x/c 13", source.Shared)
	})
}

func TestAnUnsharedWatcherGetsWhatItHeldBackOnItsOwnCredential(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		w := l.open("resourceVersion=11&labelSelector=colour=red", "")
		synctest.Wait()
		l.model.Put("x/b", "blue")
		l.model.Expire(0) // the cursor's own version, since it skipped that
		l.model.Put("x/c", "red")
		batch, err := w.Next()
		if err != nil || !batch.Shared {
			t.Fatalf("got %v, %v", batch, err)
		}
		w.Watch.(read.Sharing).Unshare(source.AccessUnknown)
		c := l.read(w)
		c.expect("ADDED x/c 13", source.AccessUnknown)
		kubetest.Equal(t, "its own watches", l.own.Count("watch"), 1)

		w.Watch.(read.Sharing).Share()
		l.model.Put("x/d", "red")
		c.expect("ADDED x/d 14", source.Shared)
		w.Watch.(read.Sharing).Unshare(source.AccessUnknown)
		l.model.Put("x/e", "red")
		c.expect("ADDED x/e 15", source.AccessUnknown)
	})
}

func TestADedicatedWatchResumesUntilItMustGiveUp(t *testing.T) {
	isEOF, tuning := func(err error) bool { return errors.Is(err, io.EOF) }, settings.DefaultCluster().Streams
	for name, c := range map[string]struct {
		faults kubetest.Faults
		lasts  time.Duration
		ending func(error) bool
	}{
		"an outage": {kubetest.Faults{Down: true}, tuning.MaxStaleness, apierrors.IsServiceUnavailable},
		"403":       {kubetest.Faults{Answer: kubetest.Refuse(403)}, tuning.NotFoundTimeout, isEOF},
		"404":       {kubetest.Faults{Answer: kubetest.Refuse(404)}, tuning.NotFoundTimeout, isEOF},
		"401":       {kubetest.Faults{Answer: kubetest.Refuse(401)}, 0, isEOF},
	} {
		t.Run(name, func(t *testing.T) {
			inLab(t, "pods", func(_ *testing.T, l *lab) {
				watch := l.read(l.open("", source.NoCache))
				synctest.Wait()
				l.own.Cut()
				l.model.Put("x/b", "red")
				pass(time.Second)
				l.own.Set(c.faults)
				l.own.Cut()
				pass(c.lasts)
				watch.expect("ADDED x/a 11, ADDED x/b 12", source.NoCache)
				pass(tuning.MaxBackoff + time.Second)
				watch.expectEnd(c.ending)
			})
		})
	}
}

func TestAPolledWatchSendsTheDifferenceOfItsLists(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		c := l.read(l.open("", source.Polled))
		l.model.Put("x/b", "red")
		l.model.Remove("x/a")
		c.expect("ADDED x/a 11", source.Polled)
		pass(l.PollInterval)
		c.expect("DELETED x/a 11, ADDED x/b 12", source.Polled)
		kubetest.Equal(t, "watches", l.own.Count("watch"), 0)
		l.read(l.open("resourceVersion=12", source.Polled)).expectEnd(apierrors.IsResourceExpired)
	})
}

func TestTheFinalBookmarkPassesOverNothing(t *testing.T) {
	for sent, want := range map[bool]string{true: "BOOKMARK 12", false: ""} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			w := l.open("resourceVersion=11&allowWatchBookmarks=1", "")
			defer w.Close()
			l.model.Put("x/b", "red")
			batch, err := w.Next()
			if err != nil {
				t.Fatal(err)
			}
			if sent {
				batch.Reset()
			}
			kubetest.Equal(t, "the last events", kubetest.Outline(w.Last(context.DeadlineExceeded, true).Events()), want)
		})
	}
}

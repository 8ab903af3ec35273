package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
)

// site is a rig whose checker stands before a cache of a model cluster.
type site struct {
	*rig
	model *kubetest.Cluster
	// own is the proxy's way to the model, and theirs that of the consumers whom the fake allows.
	own, theirs *kubetest.Link
	cache       *cache.Cache
}

func withSite(t *testing.T, test func(*testing.T, *site)) {
	withRig(t, func(t *testing.T, r *rig) {
		r.settings.AuthorizationTTL = settings.DefaultCluster().AuthorizationTTL
		model := kubetest.NewCluster("pods")
		model.Put("web/a", "red")
		s := &site{rig: r, model: model, own: model.NewLink(), theirs: model.NewLink()}
		s.cache = cache.New(cache.Options{
			Own: read.Own{Transport: s.own}, Identity: func() string { return "" },
			Rules:  func() read.Rules { return read.Rules{Settings: r.settings, HasCredential: true, SameAnswers: true} },
			Budget: budget.New(1<<30, 100), Metrics: metrics.New(),
		})
		defer task.Start(s.cache.Run).Close()
		r.grant(right{name: "a", user: "alice"})
		r.grant(right{name: "b", user: "bob"})
		test(t, s)
	})
}

// RoundTrip has the fake count and judge a consumer's request, and the model answer a read that is allowed.
func (s *site) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := s.fake.RoundTrip(r)
	if err != nil || r.Method != http.MethodGet || response.StatusCode != http.StatusOK {
		return response, err
	}
	return s.theirs.RoundTrip(r)
}

type asker struct {
	readtest.Caller
	consumer *identity.Consumer
}

func (a asker) Consumer() *identity.Consumer { return a.consumer }

func (s *site) request(user, rawQuery string, ended func(error)) read.Request {
	consumer, _ := (&identity.Identifier{NoCredential: s}).Identify(&http.Request{Header: http.Header{"Authorization": {"Bearer " + user}}})
	r := read.Request{
		Collection: s.model.Collection("web"), Options: kubetest.Options(s.t, rawQuery), Accept: string(wire.JSON),
		Caller: asker{readtest.Caller{RoundTripper: consumer, Name: consumer.Key, Ended: ended}, consumer},
	}
	r.Preference.Encoding = wire.JSON
	return r
}

func (s *site) list(user, rawQuery string) (*read.Page, error) {
	return s.checker.Reader(s.cache).List(s.t.Context(), s.request(user, rawQuery, nil))
}

// reading is a watch that is read as it comes.
type reading struct {
	stop   func()
	events chan wire.Event
	ended  chan error
}

func (s *site) follow(user, rawQuery string) *reading {
	s.t.Helper()
	ctx, end := context.WithCancelCause(s.t.Context())
	w, err := s.checker.Reader(s.cache).Watch(ctx, s.request(user, "watch=1&"+rawQuery, end))
	if err != nil {
		s.t.Fatal(err)
	}
	r := &reading{func() { end(nil) }, make(chan wire.Event, 100), make(chan error, 1)}
	go func() {
		defer w.Close()
		for batch := new(wire.Batch); ; batch.Reset() {
			if err := w.Next(ctx, batch); err != nil {
				r.ended <- err
				return
			}
			for _, event := range batch.Events() {
				if event.Type != watch.Bookmark {
					r.events <- event
				}
			}
		}
	}()
	return r
}

// inform lists and watches, as an informer does.
func (s *site) inform(user, listQuery string) *reading {
	s.t.Helper()
	page, err := s.list(user, listQuery)
	if err != nil {
		s.t.Fatal(err)
	}
	return s.follow(user, "resourceVersion="+page.ResourceVersion)
}

func (s *site) expectEvents(r *reading, want string) {
	s.t.Helper()
	elapse(5 * time.Second)
	var got []wire.Event
	for len(r.events) > 0 {
		got = append(got, <-r.events)
	}
	kubetest.Equal(s.t, "the events", kubetest.Outline(got), want)
	kubetest.Equal(s.t, "ends", len(r.ended), 0)
}

func TestAConsumerThatReadsAloneCostsWhatItWouldDirectly(t *testing.T) {
	const streaming = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	for name, c := range map[string]struct {
		start            func(*site) *reading
		first, restarted int
	}{
		"at any version":   {func(s *site) *reading { return s.inform("alice", "resourceVersion=0") }, 2, 2},
		"most recent":      {func(s *site) *reading { return s.inform("alice", "") }, 2, 1},
		"a streaming list": {func(s *site) *reading { return s.follow("alice", streaming) }, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(t *testing.T, s *site) {
				r := c.start(s)
				elapse(time.Minute)
				s.expectRequests(c.first, "at the start")
				r.stop()
				s.model.WriteElsewhere()
				c.start(s)
				elapse(time.Minute)
				if counts, total := s.take(); total > c.restarted {
					t.Errorf("a restart cost %v", counts)
				}
				kubetest.Equal(t, "requests of the proxy's", s.own.Count(), 0)
			})
		})
	}
}

func TestAOneOffListCostsOneRequest(t *testing.T) {
	withSite(t, func(t *testing.T, s *site) {
		if _, err := s.list("alice", ""); err != nil {
			t.Fatal(err)
		}
		elapse(30 * time.Second)
		s.expectRequests(1, "for a list")
		s.model.Put("web/b", "red")
		page, err := s.list("alice", "resourceVersion=0")
		if err != nil || len(page.Items) != 2 {
			t.Errorf("a list at any version got %+v and %v, from a stream that had not been watching", page, err)
		}
	})
}

func TestAtRestAnOwnerCostsLessThanItsOwnReconnects(t *testing.T) {
	withSite(t, func(t *testing.T, s *site) {
		const reconnects = 24 // in three hours, at client-go's mean
		r := s.inform("alice", "")
		s.take()
		for range reconnects {
			elapse(450 * time.Second)
			r.stop()
			r = s.follow("alice", fmt.Sprint("resourceVersion=", s.model.Version()))
		}
		if counts, total := s.take(); total > reconnects || counts[accessReview] > 0 || s.checker.policy.Followed() {
			t.Errorf("it cost %v", counts)
		}
		s.model.Put("web/b", "red")
		s.expectEvents(r, "ADDED web/b 12")
	})
}

func TestAnOwnerGetsTheDifferenceAfterA410WithNoReview(t *testing.T) {
	withSite(t, func(t *testing.T, s *site) {
		r := s.inform("alice", "")
		elapse(time.Second)
		s.theirs.Set(kubetest.Faults{Down: true})
		s.theirs.Cut()
		s.noteReachable(false)
		s.model.Remove("web/a")
		s.model.Expire(0)
		elapse(time.Second)
		s.theirs.Set(kubetest.Faults{})
		s.noteReachable(true)
		s.expectEvents(r, "DELETED web/a 11")
		if counts, _ := s.take(); counts[accessReview] > 0 {
			t.Errorf("it cost %v", counts)
		}
	})
}

func TestAnOwnersLostRightEndsItsNewListsInTenSecondsAndItsWatchInTenMinutes(t *testing.T) {
	withSite(t, func(t *testing.T, s *site) {
		s.blind()
		r := s.inform("alice", "resourceVersion=0")
		s.revoke("a", 0)
		elapse(s.settings.ReadTTL)
		for _, query := range []string{"", "resourceVersion=0"} {
			if _, err := s.list("alice", query); !errors.Is(err, source.Miss(source.NotAllowed)) {
				t.Errorf("a list with %q got %v", query, err)
			}
		}
		elapse(s.settings.AuthorizationTTL - s.settings.ReadTTL)
		s.model.Put("web/b", "red")
		elapse(time.Minute)
		if len(r.ended) == 0 || len(r.events) > 0 {
			t.Errorf("the watch has %d ends and %d events", len(r.ended), len(r.events))
		}
	})
}

func TestASecondReaderMovesTheOwnerToASharedStreamAndAStrangerDoesNot(t *testing.T) {
	withSite(t, func(t *testing.T, s *site) {
		hers := s.inform("alice", "resourceVersion=0")
		for _, query := range []string{"", "resourceVersion=0"} {
			if _, err := s.list("eve", query); !errors.Is(err, source.Miss(source.NotAllowed)) {
				t.Errorf("a stranger's list with %q got %v", query, err)
			}
		}
		kubetest.Equal(t, "requests of the proxy's", s.own.Count(), 0)

		his := s.inform("bob", "resourceVersion=0")
		s.model.Put("web/b", "red")
		s.expectEvents(hers, "ADDED web/b 12")
		s.expectEvents(his, "ADDED web/b 12")
		if streams, _ := s.cache.Report(); len(streams) != 1 || streams[0].Owned || streams[0].Consumers != 2 {
			t.Errorf("the streams are %+v", streams)
		}
		s.revoke("a", 0)
		elapse(doubtLimit)
		if len(hers.ended) == 0 || !apierrors.IsForbidden(<-hers.ended) || len(his.ended) > 0 {
			t.Error("not just the watch that lost its right has ended")
		}
	})
}

func TestAQuietWatchThatHasMovedToASharedStreamIsStillChecked(t *testing.T) {
	for name, test := range map[string]func(*site, *reading){
		"a lost right ends it": func(s *site, hers *reading) {
			s.revoke("a", 0)
			elapse(doubtLimit)
			kubetest.Equal(s.t, "ends", len(hers.ended), 1)
		},
		"a brief outage does not": func(s *site, hers *reading) {
			s.noteReachable(false)
			elapse(time.Second)
			s.noteReachable(true)
			s.model.Put("web/b", "red")
			s.expectEvents(hers, "ADDED web/b 12")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(_ *testing.T, s *site) {
				hers := s.inform("alice", "resourceVersion=0")
				elapse(time.Second)
				s.inform("bob", "resourceVersion=0")
				elapse(s.settings.Streams.MaxStaleness + time.Minute)
				test(s, hers)
			})
		})
	}
}

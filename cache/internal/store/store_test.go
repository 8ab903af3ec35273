package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// list makes a list of objects that are written as "namespace/name uid version colour".
func list(t testing.TB, version int, objects ...string) *wire.List {
	t.Helper()
	var items []string
	for _, o := range objects {
		f := strings.Fields(strings.Replace(o, "/", " ", 1))
		items = append(items, fmt.Sprintf(`{"metadata":{"namespace":%q,"name":%q,"uid":%q,"resourceVersion":%q,"labels":{"colour":%q}}}`, f[0], f[1], f[2], f[3], f[4]))
	}
	document := fmt.Sprintf(`{"kind":"ThingList","apiVersion":"v1","metadata":{"resourceVersion":"%d"},"items":[%s]}`, version, strings.Join(items, ","))
	l, err := (&wire.Decoder{Encoding: wire.JSON}).List([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func event(t testing.TB, eventType watch.EventType, object string) wire.Event {
	return wire.Event{Type: eventType, Object: list(t, 1, object).Items[0]}
}

func apply(t testing.TB, s *Store, eventType watch.EventType, object string) {
	t.Helper()
	if err := s.Apply(event(t, eventType, object)); err != nil {
		t.Fatal(err)
	}
}

func newStore(l *wire.List) *Store {
	return New(l, Options{HistoryAge: time.Hour, HistoryBytes: 1 << 20, Charge: func(int64) {}, Go: func(task func()) { task() }})
}

// drain returns the events that are ready, each as "TYPE key uid version colour".
func drain(t *testing.T, c *Cursor) (events []string, err error) {
	t.Helper()
	var batch wire.Batch
	if err := c.fill(&batch); err != nil || batch.Len() == 0 {
		return nil, err
	}
	reader := (&wire.Decoder{Encoding: wire.JSON}).Events(bytes.NewReader(batch.Bytes()))
	for e, err := reader.Next(); err == nil; e, err = reader.Next() {
		o := e.Object
		events = append(events, strings.Join(strings.Fields(fmt.Sprint(e.Type, " ", o.Key, " ", o.UID, " ", o.Version, " ", o.Labels.Get("colour"))), " "))
	}
	return events, nil
}

func expect(t *testing.T, c *Cursor, want ...string) {
	t.Helper()
	if got, err := drain(t, c); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestADifferenceHasDeletionsFirstThenChangesInVersionOrderThenABookmark(t *testing.T) {
	s := newStore(list(t, 10, "n/deleted 1 1 red", "n/leaves 2 2 red", "n/recreated 3 3 red", "n/same 4 4 red", "n/changed 5 5 red", "n/enters 6 6 blue"))
	red, _ := query.ParseSelector("colour=red", "")
	filter := &Filter{Selector: red, Bookmarks: true}
	_, open := s.Begin(filter)
	if err := s.Replace(list(t, 20, "n/changed 5 19 red", "n/enters 6 15 red", "n/leaves 2 18 blue", "n/recreated 7 12 red", "n/same 4 4 red")); err != nil {
		t.Fatal(err)
	}
	want := []string{
		"DELETED n/deleted 1 10 red", "DELETED n/recreated 3 10 red", "DELETED n/leaves 2 10 red",
		"ADDED n/recreated 7 12 red", "ADDED n/enters 6 15 red", "MODIFIED n/changed 5 19 red", "BOOKMARK 20",
	}
	expect(t, open, want...)
	expect(t, s.Resume(filter, 10), want...)
	expect(t, s.Resume(filter, 20))
	if s.Resume(filter, 15) != nil {
		t.Error("a version inside the gap was served")
	}
}

func TestAListThatContradictsTheStoreChangesNothing(t *testing.T) {
	for _, c := range []struct {
		name string
		list *wire.List
		want error
	}{
		{"an older version", list(t, 9, "n/a 1 5 red"), ErrRewound},
		{"an old object that we never had", list(t, 20, "n/a 1 5 red", "n/b 2 6 red"), ErrDrift},
		{"another old version", list(t, 20, "n/a 1 4 red"), ErrDrift},
		{"a deletion at our own version", list(t, 10), ErrDrift},
		{"other content", list(t, 20, "n/a 1 5 blue"), ErrContent},
	} {
		s := newStore(list(t, 10, "n/a 1 5 red"))
		if err := s.Replace(c.list); !errors.Is(err, c.want) || s.Head() != 10 || s.Stats().Objects != 1 {
			t.Errorf("%s: got %v at version %d, want %v", c.name, err, s.Head(), c.want)
		}
	}
}

func TestAVersionIsNotWholeWhileMoreOfItsDeletionsMayCome(t *testing.T) {
	s := newStore(list(t, 10, "n/a 1 5 red", "n/b 2 6 blue"))
	s.opts.VersionsRepeat = true
	blue, _ := query.ParseSelector("colour=blue", "")
	_, all := s.Begin(&Filter{})
	_, some := s.Begin(&Filter{Selector: blue})
	expectPlace := func(c *Cursor, want string) {
		t.Helper()
		if got := fmt.Sprint(c.Place()); got != want {
			t.Errorf("the cursor is at %s, want %s", got, want)
		}
	}

	apply(t, s, watch.Deleted, "n/a 1 11 red")
	expect(t, all, "DELETED n/a 1 11 red")
	expect(t, some)
	expectPlace(all, "11 [1]")
	expectPlace(some, "10 []")
	if !s.Snapshot(&Filter{}).Midway {
		t.Error("the state counts as whole")
	}

	if err := s.Replace(list(t, 11)); err != nil || s.Snapshot(&Filter{}).Midway {
		t.Fatalf("a list at that version did not complete it: %v", err)
	}
	for _, c := range []*Cursor{all, some} {
		expect(t, c, "DELETED n/b 2 11 blue")
		expectPlace(c, "11 []")
	}
}

func TestAResumeGetsALateDeletionWhoseFellowsHaveBeenTrimmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(list(t, 10, "n/a 1 5 red", "n/b 2 6 red"))
		s.opts.VersionsRepeat = true
		apply(t, s, watch.Deleted, "n/a 1 11 red")
		time.Sleep(time.Minute)
		s.Trim(0)
		apply(t, s, watch.Deleted, "n/b 2 11 red")
		expect(t, s.Resume(&Filter{}, 11), "DELETED n/b 2 11 red")
	})
}

func TestAnEventThatCannotFollowIsDrift(t *testing.T) {
	for _, e := range []wire.Event{
		event(t, watch.Added, "n/a 2 11 red"), event(t, watch.Modified, "n/a 2 11 red"), event(t, watch.Modified, "n/a 1 9 red"),
		event(t, watch.Modified, "n/b 2 11 red"), event(t, watch.Deleted, "n/b 2 11 red"),
	} {
		if err := newStore(list(t, 10, "n/a 1 5 red")).Apply(e); !errors.Is(err, ErrDrift) {
			t.Errorf("%s %s at %d: got %v", e.Type, e.Object.Key, e.Object.Version, err)
		}
	}
}

func TestTrimmingEndsASlowCursorButNotOneThatWantsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var charged int64
		s := New(list(t, 10, "n/a 1 5 red"), Options{HistoryAge: time.Minute, HistoryBytes: 1 << 20, Charge: func(delta int64) { charged += delta }})
		_, slow := s.Begin(&Filter{})
		_, elsewhere := s.Begin(&Filter{Namespace: "other"})
		expect(t, elsewhere)
		apply(t, s, watch.Modified, "n/a 1 11 red")
		time.Sleep(2 * time.Minute)
		apply(t, s, watch.Added, "other/b 2 12 red")

		if _, err := drain(t, slow); !errors.Is(err, ErrFellBehind) {
			t.Errorf("the slow cursor got %v", err)
		}
		expect(t, elsewhere, "ADDED other/b 2 12 red")
		if s.Covers(10) || !s.Covers(11) {
			t.Error("the history should begin at version 11")
		}
		if s.End(errors.New("over")); charged != 0 {
			t.Errorf("%d bytes are still charged", charged)
		}
	})
}

func TestEventsGoOutAtOnceWhenIdleAndInBatchesUnderLoad(t *testing.T) {
	for interval, batched := range map[time.Duration]bool{100 * time.Millisecond: false, 10 * time.Millisecond: true} {
		synctest.Test(t, func(t *testing.T) {
			const events = 40
			s := newStore(list(t, 10, "n/a 1 5 red"))
			ctx, cancel := context.WithCancel(t.Context())
			writes := make([]int, 1000)
			for i := range writes {
				_, c := s.Begin(&Filter{})
				go func() {
					for batch := new(wire.Batch); c.Read(ctx, batch) == nil; batch.Reset() {
						writes[i]++
					}
				}()
			}
			for i := range events {
				time.Sleep(interval)
				apply(t, s, watch.Modified, fmt.Sprintf("n/a 1 %d red", 11+i))
			}
			time.Sleep(maxPublishDelay)
			cancel()
			synctest.Wait()
			if got := writes[0]; batched && got > events/3 || !batched && got != events {
				t.Errorf("%d events, one every %v, took %d writes", events, interval, got)
			}
		})
	}
}

func TestAWokenCursorTakesAlongWhatCameWhileItWaitedForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(list(t, 10, "n/a 1 5 red"))
		cursors := make([]*Cursor, 2*(wakeBurst+maxPublishDelay)/wakeCost)
		for i := range cursors {
			_, cursors[i] = s.Begin(&Filter{})
			expect(t, cursors[i])
		}
		early, late := cursors[0], cursors[1]
		apply(t, s, watch.Modified, "n/a 1 11 red")
		expect(t, early, "MODIFIED n/a 1 11 red")

		apply(t, s, watch.Modified, "n/a 1 12 red")
		expect(t, early)
		expect(t, late, "MODIFIED n/a 1 11 red", "MODIFIED n/a 1 12 red")
		if early.Version() != 11 || late.Version() != 12 {
			t.Errorf("the cursors are at %d and %d, want 11 and 12", early.Version(), late.Version())
		}

		time.Sleep(maxPublishDelay)
		synctest.Wait()
		expect(t, early, "MODIFIED n/a 1 12 red")
		expect(t, late)
	})
}

package store

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/query"
)

type loan int64

func (l *loan) Resize(size int64) { *l = loan(size) }

func TestASnapshotIsChargedForWhatOnlyItKeeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large := func(version int) string {
			return fmt.Sprintf("n/a 1 %d %s", version, strings.Repeat("x", recountBytes))
		}
		s := newStore(list(t, 1, large(1)))
		size := loan(s.Stats().Bytes)
		var first, twin, later loan
		expectCharges := func(when string, want ...loan) {
			t.Helper()
			for i, got := range []loan{first, twin, later} {
				if got < want[i] || got > want[i]+size/100 {
					t.Errorf("%s: loan %d is %d, want %d", when, i, got, want[i])
				}
			}
		}
		s.Snapshot(&Filter{}).Hold(&first)
		releaseTwin := s.Snapshot(&Filter{}).Hold(&twin)
		apply(t, s, watch.Modified, large(2))
		s.Snapshot(&Filter{}).Hold(&later)
		expectCharges("while the history has the object", 0, 0, 0)
		time.Sleep(changeGrace)
		s.Trim(0)
		expectCharges("once it doesn't", 0, size, 0)
		releaseTwin()
		expectCharges("once the twin has gone", size, 0, 0)
		s.End(io.EOF)
		expectCharges("once the store has ended", size, 0, size)
	})
}

func TestAnEventWakesOnlyTheCursorsWhoseAnchorItHas(t *testing.T) {
	s := newStore(list(t, 1, "n/a 1 1 red"))
	cursors := map[string]*Cursor{}
	for _, labels := range []string{"colour=red", "colour=blue", "colour=green", "colour in (green),x!=y", "colour!=red"} {
		selector, _ := query.ParseSelector(labels, "")
		_, cursors[labels] = s.Begin(NewFilter("n", selector))
		expect(t, cursors[labels])
	}
	apply(t, s, watch.Modified, "n/a 1 2 blue")
	for labels, c := range cursors {
		if behind, _ := c.Lag(); (behind == 0) != strings.Contains(labels, "green") {
			t.Errorf("%q has %d entries to read", labels, behind)
		}
	}
	expect(t, cursors["colour=red"], "DELETED n/a 1 2 red")
	expect(t, cursors["colour=blue"], "ADDED n/a 1 2 blue")
}

func TestALongGapReachesItsCursorsWhole(t *testing.T) {
	s := newStore(list(t, 1))
	_, c := s.Begin(&Filter{})
	expect(t, c)
	var objects []string
	for i := range 2*publishStep + 1 {
		objects = append(objects, fmt.Sprintf("n/%d %[1]d %d red", i, i+2))
	}
	if err := s.Replace(list(t, 9999, objects...)); err != nil {
		t.Fatal(err)
	}
	count := 0
	for events, _ := drain(t, c); events != nil; events, _ = drain(t, c) {
		count += len(events)
	}
	if count != len(objects) || c.Version() != 9999 {
		t.Errorf("got %d events up to version %d", count, c.Version())
	}
}

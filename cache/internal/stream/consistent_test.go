package stream

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
)

var notCurrent error = source.Miss(source.NotCurrent)

// awaitCurrent is a consistent read of everything. It returns how long it took, too.
func (l *lab) awaitCurrent() (time.Duration, error) {
	began := time.Now()
	err := l.AwaitCurrent(l.t.Context(), l.View(), Read{Options: &query.Options{}, Arrived: began})
	return time.Since(began), err
}

func (l *lab) makeLarge() {
	l.setup.Tuning.BookmarkWaitBytes = 10_000
	l.model.Put("x/large", strings.Repeat("x", 10_000))
}

func TestASmallConsistentReadOfAQuietResourceGoesToTheCluster(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		kubetest.Equal(t, "a current store", fmt.Sprint(l.awaitCurrent()), "0s <nil>")
		l.model.WriteElsewhere()
		took, err := l.awaitCurrent()
		kubetest.Equal(t, "the answer", err, notCurrent)
		kubetest.Equal(t, "the wait", took, 0)

		pass(time.Second)
		asked := l.link.Count("probe")
		_, err = l.awaitCurrent()
		kubetest.Equal(t, "the next answer", err, notCurrent)
		kubetest.Equal(t, "questions, once the store is known to be behind", l.link.Count("probe"), asked)
	})
}

func TestALargeConsistentReadDrawsABookmarkAndNoList(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.makeLarge()
		l.start()
		l.model.WriteElsewhere()
		kubetest.Equal(t, "the read", fmt.Sprint(l.awaitCurrent()), "1.02s <nil>")
		pass(10 * time.Second)
		l.expectLists(1)
		kubetest.Equal(t, "watches", l.link.Count("watch"), 3)
	})
}

func TestReadsStopWaitingForABookmarkThatNeverComes(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.link.Set(kubetest.Faults{NoBookmarks: true})
		l.makeLarge()
		l.start()
		l.model.WriteElsewhere()
		for i, waits := range []bool{true, true, false, false, false, true} {
			took, err := l.awaitCurrent()
			kubetest.Equal(t, "the answer", err, notCurrent)
			kubetest.Equal(t, fmt.Sprint("read ", i, " waited"), took >= catchUpLimit, waits)
			pass(firstMissPause * 3 / 10)
		}
	})
}

func TestAReadOfEventsLeavesTheirWatchAlone(t *testing.T) {
	inLab(t, "events", func(t *testing.T, l *lab) {
		l.makeLarge()
		l.start()
		l.model.WriteElsewhere()
		took, err := l.awaitCurrent()
		kubetest.Equal(t, "the answer", err, notCurrent)
		kubetest.Equal(t, "the wait", took, inFlight+recheck)
		kubetest.Equal(t, "watches", l.link.Count("watch"), 1)
	})
}

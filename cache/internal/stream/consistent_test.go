package stream

import (
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

var notCurrent error = source.Miss(source.NotCurrent)

// awaitCurrent is a consistent read of everything. It returns how long it took, too.
func (l *lab) awaitCurrent() (time.Duration, error) {
	began := time.Now()
	_, err := l.AwaitCurrent(l.t.Context(), l.View(), Read{Options: &query.Options{}, Arrived: began})
	return time.Since(began), err
}

func (l *lab) makeLarge() {
	l.setup.Tuning.BookmarkWaitBytes = 10_000
	l.model.Put("x/large", strings.Repeat("x", 10_000))
}

func TestAConsistentReadOfAQuietResourceCostsOneRequestAndNoWait(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		for range 3 {
			l.model.WriteElsewhere()
			pass(time.Second)
			before := l.link.Count()
			snapshot, err := l.AwaitCurrent(t.Context(), l.View(), Read{Options: &query.Options{}, Arrived: time.Now()})
			if err != nil || snapshot.Version != l.model.Version() || l.View().Store.Head() == snapshot.Version {
				t.Fatalf("got %+v and %v", snapshot, err)
			}
			kubetest.Equal(t, "requests", l.link.Count()-before, 1)
		}
	})
}

func TestAConsistentReadFindsALostDeletionAndWatchersAreTold(t *testing.T) {
	for _, passed := range []bool{false, true} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			l.model.Put("x/lost", "red")
			l.start()
			st := l.View().Store
			cursor := st.Resume(&store.Filter{}, st.Head())
			l.link.Set(kubetest.Faults{Lose: l.model.Version() + 1})
			l.model.Remove("x/lost")
			if passed {
				l.model.Put("x/later", "red")
			}
			pass(time.Second)
			_, err := l.awaitCurrent()
			kubetest.Equal(t, "the answer", err, notCurrent)
			pass(5 * time.Second)
			var batch wire.Batch
			if err := cursor.Read(t.Context(), &batch); !apierrors.IsResourceExpired(err) && batch.Events()[0].Type != watch.Deleted {
				t.Errorf("the watcher got %s and %v", kubetest.Outline(batch.Events()), err)
			}
			kubetest.Equal(t, "the next answer", fmt.Sprint(l.awaitCurrent()), "0s <nil>")
		})
	}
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

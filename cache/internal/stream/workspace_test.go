package stream

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
)

func (l *lab) startInWorkspace() {
	l.setup.Client.URL = "https://kcp.example/clusters/root%3Ateam"
	l.start()
}

func TestAWorkspaceThatIsMadeAgainIsFollowed(t *testing.T) {
	for name, notice := range map[string]func(*lab){
		"at a bookmark": func(l *lab) { l.model.Bookmark() },
		"at a consistent read": func(l *lab) {
			if _, err := l.awaitCurrent(); err == nil {
				l.t.Error("the empty store was taken for current")
			}
		},
		"at a bookmark that could not be checked": func(l *lab) {
			l.link.Set(kubetest.Faults{Answer: kubetest.Refuse(http.StatusBadGateway, "probe")})
			l.model.Bookmark()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inLab(t, "pods", func(_ *testing.T, l *lab) {
				l.startInWorkspace()
				l.model.Recreate()
				l.expectEvents("DELETED x/a 12")
				l.model.Put("x/new", "red")
				notice(l)
				pass(time.Second)
				l.model.Put("x/later", "red")
				l.expectEvents("ADDED x/new 14, ADDED x/later 15")
			})
		})
	}
}

func TestAnEmptyWorkspaceTakesBookmarksWithoutListingAgain(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.model.Remove("x/a")
		l.startInWorkspace()
		l.model.WriteElsewhere()
		l.model.Bookmark()
		pass(time.Second)
		kubetest.Equal(t, "the head", l.Stats().Head, l.model.Version())
		l.expectLists(1)
	})
}

func TestTheEmptyListOfAStartingKCPDeletesNothing(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.startInWorkspace()
		l.model.WriteElsewhere()
		l.model.Expire(0)
		l.fail(kubetest.Faults{Starting: true})
		pass(10 * time.Second)
		if version, err := l.CurrentVersion(t.Context(), l.View().Store); err == nil {
			t.Errorf("version %d was accepted", version)
		}
		if state, err := l.Fetch(t.Context(), Read{Options: &query.Options{}}); err == nil {
			t.Errorf("a new watcher would begin with %d objects", len(state.Objects))
		}
		l.heal()
		l.model.Put("x/a", "blue")
		pass(10 * time.Second)
		l.expectEvents("MODIFIED x/a 13")
	})
}

// eager is a watcher whose own watch is always accepted.
type eager struct{ hasLeft atomic.Bool }

func (*eager) TryOwnWatch(context.Context, uint64) bool { return true }
func (e *eager) Leave(source.Reason)                    { e.hasLeft.Store(true) }

func TestNoWatcherIsMovedToAWatchOfAStartingKCP(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.startInWorkspace()
		watcher := &eager{}
		defer l.Enlist(watcher)()
		l.fail(kubetest.Faults{Starting: true})
		pass(time.Minute)
		kubetest.Equal(t, "whether it has left while kcp starts", watcher.hasLeft.Load(), false)
		l.fail(kubetest.Faults{Answer: kubetest.Refuse(http.StatusBadGateway, "watch")})
		pass(time.Minute)
		kubetest.Equal(t, "whether it has left a stream that alone fails", watcher.hasLeft.Load(), true)
	})
}

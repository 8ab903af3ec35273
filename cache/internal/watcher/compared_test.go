package watcher

import (
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/source"
)

const streamingList = "allowWatchBookmarks=1&resourceVersionMatch=NotOlderThan&sendInitialEvents=true"

func TestAWatchThatBeganAtAComparedVersionOutlivesAGap(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		first := l.watch("resourceVersion=11")
		pass(time.Second)
		l.model.WriteElsewhere()
		second := l.watch(streamingList)
		second.expect("ADDED x/a 11, BOOKMARK 12", source.Shared)
		third := l.watch("resourceVersion=12")

		l.shared.Set(kubetest.Faults{Down: true})
		l.shared.Cut()
		l.model.Remove("x/a")
		l.model.Put("x/b", "red")
		l.model.Expire(0)
		l.shared.Set(kubetest.Faults{})
		pass(2 * time.Second)
		first.expect("DELETED x/a 11, ADDED x/b 14", source.Shared)
		second.expect("DELETED x/a 12, ADDED x/b 14, BOOKMARK 14", source.Shared)
		third.expect("DELETED x/a 12, ADDED x/b 14", source.Shared)
	})
}

func TestWhatCameAndWentBeforeAComparisonIsNotSentAfterIt(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		first := l.watch("resourceVersion=11")
		pass(time.Second)
		l.shared.Set(kubetest.Faults{Deaf: true})
		l.model.Put("x/brief", "red")
		l.model.Remove("x/brief")
		second := l.watch(streamingList)
		l.shared.Set(kubetest.Faults{})
		l.model.Put("x/b", "red")
		first.expect("ADDED x/brief 12, DELETED x/brief 13, ADDED x/b 14", source.Shared)
		second.expect("ADDED x/a 11, BOOKMARK 13, ADDED x/b 14", source.Shared)
	})
}

func TestAWatchFromAVersionThatTheStreamHasYetToReachDrawsABookmark(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		l.watch("resourceVersion=11")
		pass(time.Second)
		l.model.WriteElsewhere()
		ahead := l.watch("resourceVersion=12")
		pass(5 * time.Second)
		l.shared.Set(kubetest.Faults{Down: true})
		l.shared.Cut()
		l.model.Put("x/b", "red")
		l.model.Expire(0)
		l.shared.Set(kubetest.Faults{})
		pass(2 * time.Second)
		ahead.expect("ADDED x/b 13", source.Shared)
	})
}

package watcher

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
)

func TestOnlyADedicatedWatchThatComesStraightBackNeedsNoCheckOfItsVersion(t *testing.T) {
	for name, c := range map[string]struct {
		pause   time.Duration
		version string
		checks  int
	}{
		"at once":              {0, "12", 0},
		"from further back":    {0, "11", 0},
		"later":                {time.Minute, "12", 1},
		"from a later version": {0, "13", 1},
	} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			l.unshared.Store(source.NoCache)
			ctx, leave := context.WithCancel(t.Context())
			first, err := readtest.Open(ctx, l.reader(), l.request("resourceVersion=11"))
			if err != nil {
				t.Fatal(err)
			}
			reading := l.read(first)
			l.model.Put("x/b", "red")
			reading.expect("ADDED x/b 12", source.NoCache)
			leave()
			synctest.Wait()
			time.Sleep(c.pause)
			l.model.Put("x/c", "red")

			before := l.own.Count()
			l.read(l.open("resourceVersion="+c.version, source.NoCache))
			synctest.Wait()
			kubetest.Equal(t, name+": the requests beside the watch", l.own.Count()-before-1, c.checks)
		})
	}
}

func TestTrustInAVersionIsNotPassedOnByAWatchThatGaveNothing(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.unshared.Store(source.NoCache)
		for range 50 {
			l.model.Put("x/b", "red")
		}
		watchBriefly := func(meanwhile func()) {
			ctx, leave := context.WithCancel(t.Context())
			w, err := readtest.Open(ctx, l.reader(), l.request("resourceVersion=60"))
			if err != nil {
				t.Fatal(err)
			}
			l.read(w)
			synctest.Wait()
			meanwhile()
			pass(20 * time.Second)
			leave()
			synctest.Wait()
		}
		watchBriefly(func() {
			l.own.Set(kubetest.Faults{Stalled: true})
			l.model.Rewind(40)
		})
		l.own.Set(kubetest.Faults{})
		watchBriefly(func() {})
		l.read(l.open("resourceVersion=60", source.NoCache)).expectEnd(apierrors.IsResourceExpired)
	})
}

package stream

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

func isMoved(err error) bool { return errors.Is(err, ErrMoved) }

func TestAnOutageIsRetriedWithABackOffAndCostsNoList(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		l.fail(kubetest.Faults{Down: true})
		l.model.Put("x/b", "red")
		pass(time.Minute)
		l.expectState(status.StreamReconnecting)
		if warnings := l.View().Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "1m1s old") {
			t.Errorf("the warnings are %q", warnings)
		}
		// Each wait is between half of MaxBackoff and all of it.
		if tries := l.link.Count("probe"); tries < 15 || tries > 36 {
			t.Errorf("%d tries in a minute", tries)
		}
		l.heal()
		pass(l.setup.Tuning.MaxBackoff)
		l.expectEvents("ADDED x/b 12")
		l.expectState(status.StreamLive)
		kubetest.Equal(t, "loads", l.View().counts.lists, 1)
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		l.fail(kubetest.Faults{Answer: func(kubetest.Request) *http.Response {
			response := kubetest.Response(http.StatusTooManyRequests, "")
			response.Header.Set("Retry-After", "30")
			return response
		}})
		pass(29 * time.Second)
		kubetest.Equal(t, "tries", l.link.Count("probe"), 1)
		l.heal()
		pass(8 * time.Second)
		l.expectState(status.StreamLive)
	})
}

func TestWatchersAreToldAfterMaxStaleness(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		l.fail(kubetest.Faults{Down: true})
		pass(l.setup.Tuning.MaxStaleness - time.Second)
		l.expectEvents("")
		pass(3 * time.Second)
		l.expectEnd(apierrors.IsServiceUnavailable)
		l.expectState(status.StreamStale)
		kubetest.Equal[error](t, "the view", l.View().Err(), source.Miss(source.StreamDown))
		l.heal()
		pass(5 * time.Second)
		l.expectState(status.StreamLive)
	})
}

func TestASilentWatchIsReplacedWithNoList(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		pass(l.setup.Tuning.SilenceTimeout - 2*time.Second)
		kubetest.Equal(t, "watches", l.link.Count("watch"), 1)
		pass(2 * time.Second)
		kubetest.Equal(t, "watches", l.link.Count("watch"), 2)
		l.expectLists(1)
		kubetest.Equal(t, "reconnects", l.View().counts.reconnects, 0)
	})
}

func TestAnExpiredVersionCostsOneListAndIsLoggedAsAGap(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		l.start()
		l.fail(kubetest.Faults{Down: true})
		l.model.Put("x/b", "red")
		l.model.Remove("x/a")
		l.model.Expire(0)
		l.heal()
		pass(2 * time.Second)
		l.expectEvents("DELETED x/a 11, ADDED x/b 12")
		l.expectLists(2)
	})
}

func TestARefusalCountsOnlyAfterTheGracePeriod(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			inLab(t, "pods", func(t *testing.T, l *lab) {
				l.start()
				l.fail(kubetest.Faults{Answer: kubetest.Refuse(code)})
				pass(l.setup.Tuning.NotFoundTimeout)
				l.expectEvents("")
				if l.Doubt(code) == nil {
					t.Error("a consumer's refusal would be passed on")
				}
				pass(l.setup.Tuning.MaxBackoff + time.Second)
				if code == http.StatusNotFound {
					l.expectEnd(func(err error) bool { return errors.Is(err, ErrGone) })
					kubetest.Equal(t, "the ending", <-l.ending, ErrGone)
					return
				}
				l.expectEnd(isMoved)
				l.expectState(status.StreamRefused)
				l.heal()
				pass(cheapPause)
				l.expectState(status.StreamLive)
			})
		})
	}
}

func TestARefusedWatchIsProbedWithNoListAndOnlyForSomebody(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.link.Set(kubetest.Faults{Answer: kubetest.Refuse(http.StatusForbidden, "watch")})
		l.start()
		pass(10 * cheapPause)
		kubetest.Equal(t, "the reason", l.View().Unshared, source.ProxyNotAllowed)
		kubetest.Equal(t, "watches", l.link.Count("watch"), 11)
		l.Release()
		pass(time.Hour)
		if watches := l.link.Count("watch"); watches > 12 {
			t.Errorf("%d watches were tried for nobody", watches-11)
		}
		l.expectLists(1)
		l.heal()
		l.Want()
		pass(time.Second)
		l.expectState(status.StreamLive)
	})
}

func TestWhatCannotBeWatchedIsUnsharedWithNoFault(t *testing.T) {
	for code, reason := range map[int]source.Reason{405: source.Unwatchable, 406: source.UnknownFormat} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			l.link.Set(kubetest.Faults{Answer: kubetest.Refuse(code, "watch")})
			l.start()
			pass(costlyPause - 2*time.Second)
			_, shown := l.Report()
			kubetest.Equal(t, "shown as a fault", shown, false)
			kubetest.Equal(t, "the reason", l.View().Unshared, reason)
			kubetest.Equal(t, "watches", l.link.Count("watch"), 1)
		})
	}
}

func TestAWatchThatKeepsBreakingIsListedPast(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		l.fail(kubetest.Faults{Answer: func(r kubetest.Request) *http.Response {
			if r.Verb != "watch" || r.Query.Get("resourceVersion") != "11" {
				return nil
			}
			return kubetest.Response(http.StatusOK, `{"type":"ERROR","object":{"kind":"Status","code":500}}`+"\n")
		}})
		l.model.Put("x/b", "red")
		pass(20 * time.Second)
		l.expectEvents("ADDED x/b 12")
		kubetest.Equal(t, "watches", l.link.Count("watch"), 1+maxBreaks+1)
	})
}

func TestARewindEndsTheWatchers(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		l.start()
		l.model.Rewind(1, l.link)
		pass(time.Second)
		l.expectEnd(apierrors.IsResourceExpired)
		l.expectState(status.StreamLive)
		l.expectLists(2)
	})
}

func TestWatchesThatKeepContradictingTheListAreGivenUpAsAFault(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.link.Set(kubetest.Faults{IgnoreVersion: true})
		l.start()
		pass(20 * time.Second)
		l.expectLists(maxDrifts)
		report, shown := l.Report()
		if !shown || report.State != status.StreamRefused || !strings.Contains(report.LastError.Cause, "contradicted") {
			t.Errorf("the stream is shown: %v, as %+v", shown, report)
		}
		pass(10 * costlyPause)
		l.expectLists(maxDrifts + 10)
		l.heal()
		pass(costlyPause)
		l.expectState(status.StreamLive)
	})
}

func TestTheDriftCheckFindsALostEventWithinItsInterval(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.start()
		l.link.Set(kubetest.Faults{Lose: 12})
		l.model.Remove("x/a")
		l.model.Put("x/b", "red")
		l.expectEvents("ADDED x/b 13")
		interval := l.setup.Tuning.DriftCheckInterval
		pass(interval*3/4 - 2*time.Second)
		l.expectLists(1)
		pass(interval/4 + 4*time.Second)
		l.expectEnd(apierrors.IsResourceExpired)
		if l.View().CheckResume(12) == nil || l.View().CheckResume(13) != nil {
			t.Error("only a resume from before the reload should be refused")
		}
	})
}

func TestTheDriftCheckFindsADeafWatch(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		l.start()
		l.link.Set(kubetest.Faults{Deaf: true})
		l.model.Put("x/b", "red")
		l.View().Store.Await(l.t.Context(), 12, 2*l.setup.Tuning.DriftCheckInterval+5*time.Second)
		kubetest.Equal(l.t, "objects", l.Stats().Objects, 2)
	})
}

func TestALongOutageBringsTheDriftCheckForward(t *testing.T) {
	for outage, lists := range map[time.Duration]int{time.Second / 4: 1, suspectOutage: 2} {
		inLab(t, "pods", func(_ *testing.T, l *lab) {
			l.start()
			l.fail(kubetest.Faults{Down: true})
			pass(outage)
			l.heal()
			pass(10 * time.Second)
			l.expectLists(lists)
		})
	}
}

func startOwned(l *lab) {
	l.setup.Owner = &Owner{First: &query.Options{}}
	l.start()
}

func TestAnOwnersStreamComesBackWithOneCheckBesideItsWatch(t *testing.T) {
	for _, outage := range []time.Duration{time.Second / 4, time.Minute} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			startOwned(l)
			l.fail(kubetest.Faults{Down: true})
			l.model.Put("x/b", "red")
			pass(outage)
			kubetest.Equal(t, "whether old data is kept back in the outage", l.View().MayLag(), false)
			l.heal()
			pass(time.Minute)
			l.expectEvents("ADDED x/b 12")
			kubetest.Equal(t, "checks", l.link.Count("probe")+l.link.Count("list")-1, 1)
			kubetest.Equal(t, "whether the store may lag", l.View().MayLag(), false)
		})
	}
}

func TestAnOwnersStreamFindsARewindAndIsNotTrustedMeanwhile(t *testing.T) {
	for _, outage := range []time.Duration{0, time.Minute} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			startOwned(l)
			old := l.View().Store
			l.fail(kubetest.Faults{Down: true})
			l.model.Rewind(1, l.link)
			pass(outage)
			l.heal()
			for range 100 {
				pass(100 * time.Millisecond)
				if v := l.View(); v.Store == old && v.Live() && !v.MayLag() {
					t.Fatal("the store is trusted")
				}
			}
			l.expectEnd(apierrors.IsResourceExpired)
			l.expectState(status.StreamLive)
		})
	}
}

func TestAnOwnersStreamFindsARewindThatEndsAheadOfItsStore(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		startOwned(l)
		l.model.WriteElsewhere()
		if _, err := l.CurrentVersion(t.Context(), l.View().Store); err != nil {
			t.Fatal(err)
		}
		l.fail(kubetest.Faults{Down: true})
		l.model.Rewind(1, l.link)
		pass(time.Minute)
		l.heal()
		pass(10 * time.Second)
		l.expectEnd(apierrors.IsResourceExpired)
	})
}

func TestAStreamThatDoesNotFitWaitsForRoom(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		room := budget.New(10_000, 10).NewAccount()
		l.setup.Budget = room
		l.start()
		room.Charge(10_000)
		l.Evict(budget.TooLarge)
		kubetest.Equal(t, "bytes", room.Bytes(), 10_000)
		l.expectEnd(isMoved)
		pass(budget.FirstOversizePause - cheapPause)
		l.expectLists(1)
		pass(2 * cheapPause)
		l.expectLists(2)
		kubetest.Equal(t, "the reason", l.View().Unshared, source.CacheFull)
		room.Charge(-10_000)
		pass(2 * cheapPause)
		l.expectState(status.StreamLive)
	})
}

func TestAPanicEndsOnlyItsStream(t *testing.T) {
	for where, provoke := range map[string]func(*lab){
		"in its requests": func(l *lab) {
			l.fail(kubetest.Faults{Answer: func(kubetest.Request) *http.Response { panic("a bug") }})
		},
		"on its timer": func(l *lab) { l.tasks.Go(func() { panic("a bug") }) },
	} {
		t.Run(where, func(t *testing.T) {
			inLab(t, "pods", func(t *testing.T, l *lab) {
				l.start()
				provoke(l)
				kubetest.Equal(t, "the ending", <-l.ending, ErrMoved)
				kubetest.Equal(t, "panics", l.panics.Load(), 1)
				kubetest.Equal(t, "bytes", l.setup.Budget.Bytes(), 0)
				l.expectEnd(isMoved)
			})
		})
	}
}

func TestAnOwnedStreamFindsARestoreWhileItsListsAreThrottled(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		startOwned(l)
		old := l.View().Store
		l.fail(kubetest.Faults{Down: true})
		l.model.Rewind(1, l.link)
		pass(time.Minute)
		l.link.Set(kubetest.Faults{Answer: kubetest.Refuse(429, "list")})
		if pass(15 * time.Second); l.View().Store == old {
			t.Error("the store is still that from before the restore")
		}
	})
}

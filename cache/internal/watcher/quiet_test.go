package watcher

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/source"
)

// inQuietLab has the default silence timeout, and the same faults on both links.
func inQuietLab(t *testing.T, resource string, faults kubetest.Faults, test func(*testing.T, *lab)) {
	inLab(t, resource, func(t *testing.T, l *lab) {
		l.Tuning.DriftCheckInterval = 0
		l.shared.Set(faults)
		l.own.Set(faults)
		test(t, l)
	})
}

// idle passes time while other resources are written, and etcd is compacted as often as it is by default.
func (l *lab) idle(d time.Duration) {
	const interval = 5 * time.Minute
	for ; d > 0; d -= interval {
		compactTo := l.model.Version()
		for range interval / (10 * time.Second) {
			l.model.WriteElsewhere()
			pass(10 * time.Second)
		}
		l.model.Expire(l.model.Version() - compactTo)
	}
}

func TestAQuietWatchNeverEndsWhateverStandsBetween(t *testing.T) {
	for name, faults := range map[string]kubetest.Faults{
		"nothing":                      {},
		"a gateway that holds headers": {HoldHeaders: true},
		"an idle limit of a minute":    {IdleLimit: time.Minute},
		"an idle limit of 30 s":        {IdleLimit: 30 * time.Second},
		"both":                         {HoldHeaders: true, IdleLimit: 30 * time.Second},
	} {
		for _, resource := range []string{"events", "pods"} {
			faults.NoBookmarks = true
			t.Run(name+"/"+resource, func(t *testing.T) {
				inQuietLab(t, resource, faults, func(t *testing.T, l *lab) {
					first := l.watch("resourceVersion=11")
					l.model.WriteElsewhere()
					later := l.watch("resourceVersion=12")
					l.own.Change(func(f *kubetest.Faults) { f.HoldHeaders = false }) // or a direct watch would fail too
					own := l.read(l.open("resourceVersion=12", source.NoCache))
					l.own.Set(faults)
					l.idle(20 * time.Minute)
					want := fmt.Sprint("ADDED x/b ", l.model.Put("x/b", "red"))
					pass(l.Tuning.MaxBackoff)
					first.expect(want, source.Shared)
					later.expect(want, source.Shared)
					own.expect(want, source.NoCache)
					kubetest.Equal(t, "lists", l.shared.Count("list")+l.own.Count("list"), 1)
					if watches := l.own.Count("watch"); watches > 100 {
						t.Errorf("%d watches in 20 minutes", watches)
					}
				})
			})
		}
	}
}

func TestNoEventIsLostOrRepeatedAroundARenewal(t *testing.T) {
	inQuietLab(t, "events", kubetest.Faults{}, func(_ *testing.T, l *lab) {
		shared, own := l.watch("resourceVersion=11"), l.read(l.open("resourceVersion=11", source.NoCache))
		// The gaps grow past the life of a watch, so writes fall on every part of one.
		for gap := range time.Duration(70) {
			pass(gap * time.Second)
			b, c := l.model.Put("x/b", "red"), l.model.Put("x/c", "red")
			l.model.Remove("x/b", "x/c")
			want := fmt.Sprintf("ADDED x/b %d, ADDED x/c %d, DELETED x/b %d, DELETED x/c %[3]d", b, c, c+1)
			pass(time.Second)
			shared.expect(want, source.Shared)
			own.expect(want, source.NoCache)
		}
	})
}

func TestAStalledWatchOfEventsLosesNothingHoweverLongItWasQuiet(t *testing.T) {
	for offset := time.Duration(0); offset < time.Minute; offset += 10 * time.Second {
		inQuietLab(t, "events", kubetest.Faults{}, func(_ *testing.T, l *lab) {
			shared, own := l.watch("resourceVersion=11"), l.read(l.open("resourceVersion=11", source.NoCache))
			l.idle(10 * time.Minute)
			pass(offset)
			l.shared.Set(kubetest.Faults{Stalled: true})
			l.own.Set(kubetest.Faults{Stalled: true})
			pass(time.Millisecond)
			want := fmt.Sprint("ADDED x/b ", l.model.Put("x/b", "red"))
			pass(l.Tuning.SilenceTimeout + time.Second)
			shared.expect(want, source.Shared)
			own.expect(want, source.NoCache)
		})
	}
}

func TestSilenceIsNotTrustedWhileThePositionStillHolds(t *testing.T) {
	inQuietLab(t, "pods", kubetest.Faults{Deaf: true}, func(_ *testing.T, l *lab) {
		own := l.read(l.open("resourceVersion=11", source.NoCache))
		l.model.Put("x/b", "red")
		pass(10 * time.Minute)
		l.own.Set(kubetest.Faults{})
		own.expect("ADDED x/b 12", source.NoCache)
	})
}

func TestAQuietWatchOfAConsumerThatMayNotListLastsAsLongAsADirectOne(t *testing.T) {
	faults := kubetest.Faults{Answer: kubetest.Refuse(http.StatusForbidden, "list", "probe")}
	for query, state := range map[string]string{"": "ADDED x/a 11, ", "resourceVersion=11": ""} {
		inQuietLab(t, "events", faults, func(_ *testing.T, l *lab) {
			own := l.read(l.open(query, source.NoCache))
			l.idle(55 * time.Minute)
			own.expect(fmt.Sprint(state, "ADDED x/b ", l.model.Put("x/b", "red")), source.NoCache)
		})
	}
}

func TestAQuietWatchOfEventsFromBeforeTheHistoryJoinsTheStream(t *testing.T) {
	inQuietLab(t, "events", kubetest.Faults{}, func(_ *testing.T, l *lab) {
		l.model.WriteElsewhere()
		l.watch("")
		c := l.watch("resourceVersion=11")
		c.expect("", source.BeforeHistory)
		pass(5 * time.Second)
		c.expect("", source.Shared)
	})
}

func TestAnEmptyAnswerForAnExpiredVersionLeadsToAList(t *testing.T) {
	inQuietLab(t, "pods", kubetest.Faults{HideExpiry: true}, func(t *testing.T, l *lab) {
		shared, own := l.watch("resourceVersion=11"), l.read(l.open("resourceVersion=11", source.NoCache))
		pass(time.Second)
		for _, link := range []*kubetest.Link{l.shared, l.own} {
			link.Change(func(f *kubetest.Faults) { f.Down = true })
		}
		pass(time.Millisecond)
		l.model.Put("x/b", "red")
		l.model.Expire(0)
		for _, link := range []*kubetest.Link{l.shared, l.own} {
			link.Change(func(f *kubetest.Faults) { f.Down = false })
		}
		pass(8 * time.Second)
		shared.expect("ADDED x/b 12", source.Shared)
		own.expectEnd(apierrors.IsResourceExpired)
		kubetest.Equal(t, "lists", l.shared.Count("list"), 2)
	})
}

func TestWatchersLeaveAFailingStreamIfTheirOwnWatchesWork(t *testing.T) {
	empty := func(r kubetest.Request) *http.Response {
		if r.Verb != "watch" {
			return nil
		}
		return kubetest.Response(http.StatusOK, "")
	}
	for name, faults := range map[string]kubetest.Faults{
		"no connection": {Down: true},
		"429":           {Answer: kubetest.Refuse(http.StatusTooManyRequests)},
		"500":           {Answer: kubetest.Refuse(http.StatusInternalServerError, "watch")},
		"empty watches": {Answer: empty},
	} {
		t.Run(name, func(t *testing.T) {
			inQuietLab(t, "pods", kubetest.Faults{}, func(t *testing.T, l *lab) {
				consumers := []*consumer{l.watch("resourceVersion=11"), l.watch("resourceVersion=11")}
				expect := func(events string, reason source.Reason) {
					t.Helper()
					for _, c := range consumers {
						c.expect(events, reason)
					}
				}
				pass(time.Second)
				l.shared.Set(faults)
				l.shared.Cut()
				pass(20 * time.Second)
				l.model.Put("x/b", "red")
				expect("ADDED x/b 12", source.StreamDown)

				pass(2 * l.Tuning.MaxStaleness)
				if lists := l.shared.Count("list"); lists > 4 {
					t.Errorf("%d lists", lists)
				}
				l.shared.Set(kubetest.Faults{})
				pass(l.Tuning.MaxBackoff + time.Second)
				l.model.Put("x/c", "red")
				pass(time.Second)
				expect("ADDED x/c 13", source.Shared)
			})
		})
	}
}

func TestAWatcherThatHasLeftAFailingStreamGets410WhenThatFindsARestore(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		c := l.watch("resourceVersion=11")
		l.model.Put("x/lost", "red")
		pass(time.Second)
		l.shared.Set(kubetest.Faults{Down: true})
		l.model.Rewind(1, l.shared)
		l.model.WriteElsewhere() // so the cluster accepts the consumer's version again
		pass(20 * time.Second)
		c.expect("ADDED x/lost 12", source.StreamDown)

		l.shared.Set(kubetest.Faults{})
		pass(time.Minute)
		c.expectEnd(apierrors.IsResourceExpired)
	})
}

func TestInAnOutageWatchersStayWithTheirStreamAndFewTry(t *testing.T) {
	inQuietLab(t, "pods", kubetest.Faults{}, func(t *testing.T, l *lab) {
		var consumers []*consumer
		for range 100 {
			consumers = append(consumers, l.watch("resourceVersion=11"))
		}
		l.shared.Set(kubetest.Faults{Down: true})
		l.own.Set(kubetest.Faults{Down: true})
		pass(time.Minute)
		l.model.Put("x/b", "red")
		l.model.Expire(0)
		l.own.Set(kubetest.Faults{})
		pass(time.Minute)
		l.shared.Set(kubetest.Faults{})
		pass(2 * l.Tuning.MaxBackoff)
		for _, c := range consumers {
			c.expect("ADDED x/b 12", source.Shared)
		}
		if own, shared := l.own.Count(), l.shared.Count(); own > shared {
			t.Errorf("watchers made %d requests, and the stream %d", own, shared)
		}
	})
}

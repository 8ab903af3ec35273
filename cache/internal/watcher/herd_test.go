package watcher

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/source"
)

const (
	herdSize = 200
	// fewWatches is what a herd may cost the cluster.
	fewWatches = 30
)

// herd is watchers of one node each. Each resumes from the version at which its pod was made.
type herd struct {
	*lab
	members []*consumer
	from    []uint64
}

// newHerd makes the pods, and then changes each.
func (l *lab) newHerd() *herd {
	h := &herd{lab: l, members: make([]*consumer, herdSize)}
	for i := range herdSize {
		h.from = append(h.from, l.model.Put(fmt.Sprint("x/p", i), fmt.Sprint("node", i)))
	}
	for i := range herdSize {
		l.model.Put(fmt.Sprint("x/p", i), fmt.Sprint("node", i))
	}
	return h
}

func byNode(i int) string { return fmt.Sprint("fieldSelector=spec.nodeName=node", i) }
func byName(i int) string { return fmt.Sprint("fieldSelector=metadata.name=p", i) }

// arrive has the newest come first, which is the worst order, over the given time.
func (h *herd) arrive(selector func(int) string, over time.Duration) {
	var arriving sync.WaitGroup
	for i := range herdSize {
		arriving.Go(func() {
			time.Sleep(over * time.Duration(herdSize-i) / herdSize)
			h.members[i] = h.watch(fmt.Sprintf("resourceVersion=%d&%s", h.from[i], selector(i)))
		})
	}
	arriving.Wait()
	h.settle()
}

func (h *herd) settle() {
	for range 10 {
		pass(time.Second)
		h.Streams.Sweep()
	}
}

// expectCaughtUp wants each of those members to have its own change, and then to follow a shared stream.
func (h *herd) expectCaughtUp(first int) {
	h.t.Helper()
	h.model.Put("x/a", "blue")
	h.model.Bookmark()
	h.settle()
	for i := first; i < herdSize && !h.t.Failed(); i++ {
		version := h.model.Put(fmt.Sprint("x/p", i), fmt.Sprint("node", i))
		pass(time.Millisecond)
		h.members[i].expect(fmt.Sprintf("MODIFIED x/p%d %d, MODIFIED x/p%[1]d %[3]d", i, h.from[i]+herdSize, version), source.Shared)
	}
}

func (h *herd) expectFewWatches() {
	h.t.Helper()
	if watches := h.shared.Count("watch") + h.own.Count("watch"); watches > fewWatches {
		h.t.Errorf("%d watchers cost %d upstream watches, %d on their own credentials", herdSize, watches, h.own.Count("watch"))
	}
}

func TestAHerdThatResumesSharesItsWayBack(t *testing.T) {
	for _, resource := range []string{"pods", "events"} {
		for _, over := range []time.Duration{0, 10 * time.Second} {
			t.Run(fmt.Sprint(resource, " over ", over), func(t *testing.T) {
				inLab(t, resource, func(_ *testing.T, l *lab) {
					h := l.newHerd()
					h.arrive(byNode, over)
					h.expectFewWatches()
					if resource == "pods" { // a narrow stream of Events stays until it has one
						h.expectCaughtUp(0)
					}
				})
			})
		}
	}
}

func TestAStreamThatBeginsInThePastServesNoStateUntilItHasCaughtUp(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.model.Put("x/b", "red")
		l.shared.Set(kubetest.Faults{Deaf: true})
		old := l.watch("resourceVersion=11")
		kubetest.Equal(t, "the list", l.shared.Requests("list")[0].Query.Get("resourceVersion"), "11")
		fresh := l.watch("resourceVersion=0")
		fresh.expect("ADDED x/a 11, ADDED x/b 12", source.Shared)
		l.shared.Set(kubetest.Faults{})
		old.expect("ADDED x/b 12", source.Shared)
		fresh.expect("", source.Shared)
	})
}

func TestAfterACompactionOnlySelectorsThatNothingCanEnterShareTheWayBack(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		h := l.newHerd()
		l.model.Compact()
		h.arrive(byName, 0)
		h.expectFewWatches()
		h.expectCaughtUp(0)
	})
	inLab(t, "pods", func(t *testing.T, l *lab) {
		h := l.newHerd()
		l.model.Compact()
		h.arrive(byNode, 0)
		watches := l.own.Requests("watch")
		if took := watches[len(watches)-1].Time.Sub(watches[0].Time); took < time.Second/2 {
			t.Errorf("%d dedicated watches were opened within %v", len(watches), took)
		}
		h.expectCaughtUp(0)
	})
}

func TestOnlyThoseOfAHerdGet410WhomTheClusterWouldRefuse(t *testing.T) {
	inLab(t, "pods", func(_ *testing.T, l *lab) {
		const expired = 137
		h := l.newHerd()
		l.model.Expire(l.model.Version() - h.from[expired])
		h.arrive(byNode, 0)
		h.expectFewWatches()
		for _, c := range h.members[:expired] {
			c.expectEnd(apierrors.IsResourceExpired)
		}
		h.expectCaughtUp(expired)
	})
}

func TestTheWatchersOfAStreamThatStopsShareTheNextOne(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		h := l.newHerd()
		h.arrive(byNode, 0)
		before := l.shared.Count("watch")
		for _, s := range l.Streams.Streams() {
			s.Stop()
		}
		h.expectCaughtUp(0)
		if watches := l.shared.Count("watch") + l.own.Count("watch") - before; watches > fewWatches {
			t.Errorf("the move cost %d upstream watches", watches)
		}
	})
}

func TestACrowdSharesItsConsistentReadsAndOneClientNeverWaits(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		h := l.newHerd()
		l.watch("")
		for i := range 2 * herdSize / 10 {
			l.model.WriteElsewhere()
			began := time.Now()
			l.watch(byNode(i))
			kubetest.Equal(t, "a lone reader's wait", time.Since(began), 0)
		}
		pass(time.Minute)

		before := l.shared.Count()
		l.shared.Set(kubetest.Faults{Answer: func(kubetest.Request) *http.Response {
			time.Sleep(5 * time.Millisecond)
			return nil
		}})
		var crowd sync.WaitGroup
		for i := range herdSize {
			crowd.Go(func() { h.members[i] = l.watch(byNode(i)) })
			if i%20 == 19 {
				l.model.WriteElsewhere()
				time.Sleep(100 * time.Millisecond)
			}
		}
		l.model.WriteElsewhere()
		crowd.Wait()
		for i, c := range h.members {
			c.expect(fmt.Sprintf("ADDED x/p%d %d", i, h.from[i]+herdSize), source.Shared)
		}
		if requests := l.shared.Count() + l.own.Count() - before; requests > 15 {
			t.Errorf("%d readers cost %d requests", herdSize, requests)
		}
	})
}

func TestASmallReadDoesNotWaitForAStreamThatLoads(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.shared.Set(kubetest.Faults{Answer: func(r kubetest.Request) *http.Response {
			if r.Verb == "page" {
				time.Sleep(10 * time.Second)
			}
			return nil
		}})
		for _, key := range []string{"x/b", "x/c", "x/d"} {
			l.model.Put(key, strings.Repeat("x", 1<<18))
		}
		whole := make(chan *consumer)
		go func() { whole <- l.watch("") }()
		pass(time.Second)
		began := time.Now()
		small := l.watch("fieldSelector=metadata.name=a")
		kubetest.Equal(t, "its wait", time.Since(began), 100*time.Millisecond)
		small.expect("ADDED x/a 11", source.StreamDown)
		(<-whole).expect("ADDED x/a 11, ADDED x/b 12, ADDED x/c 13, ADDED x/d 14", source.Shared)
		l.model.Put("x/a", "blue")
		small.expect("MODIFIED x/a 15", source.Shared)
	})
}

func TestAFieldLabelIsEvaluatedOnlyOnceTheServerHasAcceptedIt(t *testing.T) {
	inLab(t, "pods", func(t *testing.T, l *lab) {
		l.watch("resourceVersion=0")
		l.own.Set(kubetest.Faults{Answer: kubetest.Refuse(http.StatusBadRequest)})
		for range 3 {
			l.watch("resourceVersion=0&fieldSelector=spec.nodeName=red").expect("ADDED x/a 11", source.Shared)
			// The model refuses the first of these, and the proxy doesn't know the second.
			for _, label := range []string{"status.phase", "status.podIPs"} {
				_, err := l.try("resourceVersion=0&fieldSelector="+label+"=x", "")
				kubetest.Equal[error](t, label, err, source.Miss(source.FieldSelector))
			}
		}
		kubetest.Equal(t, "probes", l.shared.Count("probe"), 2)
	})
}

package view

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

func TestALargeTenantListsWithinASecondAndHearsOfANewGroup(t *testing.T) {
	inRig(t, many(500), func(t *testing.T, r *rig) {
		r.bind("z", team, "pods")
		r.change(func() { r.latency = 40 * time.Millisecond })
		began := time.Now()
		r.list(r.mine(), "resourceVersion=0")
		if took := time.Since(began); took > time.Second/2 {
			t.Errorf("the list took %s", took)
		}
		w, _ := r.inform(r.mine())
		began = time.Now()
		r.change(func() { r.groups = []string{"team"} })
		r.expectEnd(w, ErrChanged)
		if took := time.Since(began); took > r.settings.RBACDecisionTTL {
			t.Errorf("the 410 took %s", took)
		}
		keys, _ := r.list(r.mine(), "resourceVersion=0")
		kubetest.Equal(t, "the next list", keys, "z/a")
	})
}

func TestALostNamespaceCostsNoReviewAndAGainedOneOnlyItsOwn(t *testing.T) {
	inRig(t, many(50), func(t *testing.T, r *rig) {
		w, _ := r.inform(r.mine())
		kubetest.Pass(2 * r.settings.ReadTTL)
		kubetest.Equal(t, "the cost of a loss", r.cost(func() {
			r.unbind("n7", alice, "pods")
			r.expectEnd(w, ErrChanged)
		}), 0)
		w, _ = r.inform(r.mine())
		r.model.Put("n1/before", "red")
		r.expect(w, "n1/before")
		r.change(func() { r.latency = 800 * time.Millisecond })
		kubetest.Equal(t, "the cost of a gain, with the question about the whole", r.cost(func() {
			r.bind("x", alice, "pods")
			r.model.Put("n1/after", "red")
			r.expectEnd(w, ErrChanged)
		}), 2)
	})
}

func TestAWatchAfterAListAsksAboutANamespaceOnlyBeforeItsFirstEvent(t *testing.T) {
	inRig(t, many(50), func(t *testing.T, r *rig) {
		_, page := r.list(r.mine(), "resourceVersion=0")
		var w *readtest.Watcher
		kubetest.Equal(t, "the cost of the watch", r.cost(func() { w = r.watch(r.mine(), page.ResourceVersion) }), 0)
		for _, want := range []int{1, 0} {
			kubetest.Equal(t, "the cost of an event", r.cost(func() {
				r.model.Put("n1/a", "red")
				r.expect(w, "n1/a")
			}), want)
		}

		r.change(func() { r.failing = "selfsubjectaccessreviews" })
		r.hers.Set(kubetest.Faults{Down: true})
		r.model.Put("n2/a", "red")
		time.AfterFunc(failureLimit/2, func() { r.hers.Set(kubetest.Faults{}) })
		began := time.Now()
		r.expect(w, "n2/a")
		kubetest.Equal(t, "whether the event waited for the cluster's word", time.Since(began) >= failureLimit/2, true)

		// The cluster refuses what the proxy's copy of the bindings still gives.
		r.change(func() { delete(r.bindings, binding{"n3", alice, "pods"}) })
		r.model.Put("n3/a", "red")
		r.expectEnd(w, ErrChanged)
	})
}

func TestChangesThatLeaveAScopeAsItIsEndNothingAndCostNothing(t *testing.T) {
	inRig(t, []string{"x"}, func(t *testing.T, r *rig) {
		r.change(func() { r.groups = []string{"system:authenticated"} })
		other := r.replica()
		w, _ := r.inform(r.mine())
		r.model.Put("x/a", "green")
		r.expect(w, "x/a")
		version := wire.FormatVersion(r.model.Version())
		other.inform(other.mine())
		began := time.Now()
		kubetest.Equal(t, "the cost", r.cost(func() {
			for _, namespace := range many(20) {
				r.bind(namespace, "Group system:authenticated", "secrets")
				r.unbind(namespace, "Group system:authenticated", "secrets")
				r.bind("x", "Group system:authenticated", "pods")
				r.unbind("x", "Group system:authenticated", "pods")
				r.model.Put("x/a", "blue")
				r.expect(w, "x/a")
			}
		}), 0)
		kubetest.Equal(t, "the delay", time.Since(began) < time.Second, true)
		r.expect(r.watch(r.mine(), version), strings.TrimSpace(strings.Repeat("x/a ", 20)))
		r.expect(other.watch(other.mine(), wire.FormatVersion(r.model.Version()-1)), "x/a")
	})
}

func TestARestartOfTheAPIServerEndsOnlyTheWatchesWhoseScopeChangedMeanwhile(t *testing.T) {
	inRig(t, []string{"x"}, func(_ *testing.T, r *rig) {
		restart := func(namespace, role string) {
			r.setDown(true)
			kubetest.Pass(time.Minute)
			r.bind(namespace, alice, role)
			r.change(func() { r.expired = r.model.Version() })
			r.setDown(false)
			kubetest.Pass(time.Minute)
		}
		w, version := r.inform(r.mine())
		restart("y", "secrets")
		r.model.Put("x/a", "blue")
		r.expect(w, "x/a")
		r.expect(r.watch(r.mine(), version), "x/a")
		restart("y", "pods")
		r.expectEnd(w, ErrChanged)
	})
}

func TestAScopeThatCannotBeCheckedEndsItsWatchWith503(t *testing.T) {
	inRig(t, []string{"x"}, func(_ *testing.T, r *rig) {
		w, _ := r.inform(r.mine())
		r.change(func() { r.failing = "selfsubjectreviews" })
		r.expectEnd(w, errUnknownScope)
	})
}

func TestAResumeIsRefusedAfterAScopeHasComeAndGoneOrWhereGroupsMayHave(t *testing.T) {
	inRig(t, []string{"x"}, func(_ *testing.T, r *rig) {
		other := r.replica()
		other.inform(other.mine())
		r.bind("y", alice, "pods")
		_, during := r.inform(r.mine())
		r.unbind("y", alice, "pods")
		r.expectEnd(other.watch(other.mine(), during), ErrChanged)

		r.bind("z", team, "pods")
		_, page := r.list(r.mine(), "")
		r.change(func() { r.groups = []string{"team"} })
		other = r.replica()
		r.expectEnd(other.watch(other.mine(), page.ResourceVersion), ErrChanged)
	})
}

func TestAUserWhoReturnsToAnEarlierCredentialResumesFromNothingThatTheOtherHad(t *testing.T) {
	inRig(t, []string{"x"}, func(_ *testing.T, r *rig) {
		r.bind("z", team, "pods")
		r.inform(r.mine())
		r.change(func() { r.groups = []string{"team"} })
		inTeam := r.as("in the team", "", r.Mine())
		_, version := r.inform(inTeam)
		r.change(func() { r.groups = nil })
		r.expectEnd(r.watch(r.mine(), version), ErrChanged)

		_, page := r.list(r.mine(), "")
		r.watch(inTeam, version)
		w := r.watch(r.mine(), page.ResourceVersion)
		r.model.Put("x/a", "blue")
		r.expect(w, "x/a")
	})
}

func TestANamedViewResumesOnlyThoseWhomThisReplicaHasServed(t *testing.T) {
	inRig(t, []string{""}, func(_ *testing.T, r *rig) {
		next := r.replica()
		next.named("x", "y")
		edited := next.Named(next.catalog.Get("team"), Resource{HasNamespaces: true})
		old, _ := r.inform(r.named("x"))
		next.inform(next.as("first", "port 2", edited))
		r.model.Put("x/a", "blue")
		r.expect(old, "x/a")
		version := wire.FormatVersion(r.model.Version())
		r.expectEnd(next.watch(next.as("second", "port 3", edited), version), ErrChanged)

		renewed := next.watch(next.as("renewed", "port 2", edited), version)
		r.model.Put("y/a", "blue")
		r.expect(renewed, "y/a")
		old.End(errDraining)
		r.expectEnd(old, ErrChanged)
	})
}

func TestListsCostWhatPlainOnesDoAndOutlastAnOutage(t *testing.T) {
	inRig(t, []string{"x", "y", "z"}, func(t *testing.T, r *rig) {
		lists := func() {
			for range 50 {
				keys, _ := r.list(r.mine(), "resourceVersion=0")
				kubetest.Equal(t, "the list", keys, "x/a x/b y/a z/a")
			}
		}
		if cost := r.cost(lists); cost > 12 {
			t.Errorf("they cost %d requests", cost)
		}
		kubetest.Equal(t, "the cost of 50 more", r.cost(lists), 0)
		if cost := r.cost(func() {
			for range 50 {
				r.model.WriteElsewhere()
				r.list(r.mine(), "")
			}
		}); cost > 62 {
			t.Errorf("50 most-recent lists cost %d requests", cost)
		}
		r.setDown(true)
		kubetest.Pass(time.Minute)
		lists()
	})
}

func TestAWideViewsListCostsOneRequestWhenTheCacheCannotAnswer(t *testing.T) {
	inRig(t, []string{""}, func(t *testing.T, r *rig) {
		r.settings.NoCache = settings.Resources{"pods"}
		view := r.named(append(many(500), "x", "z")...)
		r.list(view, "")
		synctest.Wait() // for the roles, which support the decision
		for _, rawQuery := range []string{"", "limit=500"} {
			kubetest.Equal(t, "the cost", r.cost(func() {
				keys, page := r.list(view, rawQuery)
				kubetest.Equal(t, "the list", keys+page.Continue, "x/a x/b z/a")
			}), 1)
		}
		for i := range 6 {
			r.model.Put(fmt.Sprint("z/large", i), strings.Repeat("x", maxHeldBytes/8))
		}
		keys, page := r.list(view, "")
		if page.More == nil || strings.Contains(keys, "y/") || len(strings.Fields(keys)) != 9 {
			t.Errorf("a long list is held, or has %s", keys)
		}
	})
}

func TestALargeTenantsWatchTakesWhatASmallOnesDoes(t *testing.T) {
	bytesOfWatch := func(namespaces []string) (each int64) {
		inRig(t, namespaces, func(t *testing.T, r *rig) {
			heap := func() int64 {
				var stats runtime.MemStats
				synctest.Wait()
				runtime.GC()
				runtime.GC()
				runtime.ReadMemStats(&stats)
				return int64(stats.HeapAlloc)
			}
			_, version := r.inform(r.mine())
			const watches = 20
			before, charged := heap(), r.charged.Load()
			for range watches {
				r.watch(r.mine(), version)
			}
			each = (heap() - before) / watches
			if charged < 512*int64(len(namespaces)) || r.charged.Load() != charged {
				t.Errorf("%d bytes were charged for one watch, and %d for all", charged, r.charged.Load())
			}
		})
		return each
	}
	plain, large := bytesOfWatch([]string{""}), bytesOfWatch(many(500))
	if t.Logf("%d bytes for all namespaces, and %d for 500", plain, large); large > plain+1024 {
		t.Error("the tenant's takes more")
	}
}

func TestAReviewOfAWatchAgreesWithTheWatch(t *testing.T) {
	for _, isReadable := range []bool{true, false} {
		inRig(t, []string{"x"}, func(t *testing.T, r *rig) {
			if !isReadable {
				r.own.Set(kubetest.Faults{Answer: func(kubetest.Request) *http.Response {
					return kubetest.Response(http.StatusForbidden, "")
				}})
			}
			r.known.Add(digestOf("", "", "v1", "pods"), Resource{"v1", true}, time.Hour)
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "watch", Version: "v1", Resource: "pods"}
			caller := testAsker{Caller: readtest.Caller{}, consumer: r.mine().(asConsumer).consumer}
			answered, err := r.Review(t.Context(), caller, review)
			w, refusal := readtest.Open(t.Context(), r.mine(), r.request("watch=1"))
			if refusal == nil {
				w.Close()
			} else if !strings.Contains(review.Status.Reason, "let watchproxy's own credential list and watch pods") {
				t.Errorf("the reason is %q", review.Status.Reason)
			}
			if !answered || err != nil || review.Status.Allowed != isReadable || (refusal == nil) != isReadable {
				t.Errorf("the review gives %+v and %v, and the watch %v", review.Status, err, refusal)
			}
		})
	}
}

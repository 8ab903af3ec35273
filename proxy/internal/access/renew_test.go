package access

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// watchMany opens watches that no one decision covers.
func (r *rig) watchMany(user string, n int) (watches []*openWatch) {
	for i := range n {
		q := r.question(user, "watch", "")
		q.Resource = fmt.Sprint("resource", i)
		watches = append(watches, r.hold(q))
	}
	return watches
}

func (r *rig) expectForbidden(w *openWatch, within time.Duration) {
	r.t.Helper()
	elapse(within)
	if !apierrors.IsForbidden(w.end()) || w.Covers(time.Now().Add(-time.Hour)) {
		r.t.Errorf("after %v the watch's end is %v", within, w.end())
	}
}

func TestAtRestACredentialCostsAboutOneRequestAMinute(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const users, minutes = 200, 12
		var watches []*openWatch
		r.grant(right{name: "all", group: "agents"})
		for i := range users {
			user := fmt.Sprint(i)
			r.with(func() { r.groups[user] = []string{"agents"} })
			watches = append(watches, r.watchMany(user, 3)...)
		}
		r.take()
		reviews := 0
		for minute := range minutes {
			r.flowFor(time.Minute, watches[:30]...)
			counts, total := r.take()
			reviews += counts[accessReview]
			if total < users*9/10 || total > 350 {
				t.Errorf("minute %d had %v", minute, counts)
			}
		}
		if reviews < len(watches) {
			t.Errorf("in %d minutes only %d decisions were reviewed", minutes, reviews)
		}

		followed, rows := r.checker.Report()
		if !followed || len(rows) != 3 || rows[0].Total != 3*users || rows[0].PerMinute != 0 ||
			rows[1].Cause != "credential" || rows[1].PerMinute < users*8/10 || rows[2].Total != uint64(reviews) {
			t.Errorf("RBAC is followed: %v, and the report is %+v", followed, rows)
		}
	})
}

func TestEachKindOfDecisionOutlivesAnUnseenLossByItsOwnBound(t *testing.T) {
	for what, c := range map[string]struct {
		prepare func(*rig)
		bound   time.Duration
	}{
		"RBAC's":                    {func(*rig) {}, 10 * time.Minute},
		"with a shorter setting":    {func(r *rig) { r.settings.RBACDecisionTTL = 20 * time.Second }, 20 * time.Second},
		"with the same setting":     {func(r *rig) { r.settings.RBACDecisionTTL = time.Minute }, time.Minute},
		"another authorizer's":      {func(r *rig) { r.reason = "a webhook's" }, time.Minute},
		"with RBAC out of sight":    {(*rig).blind, time.Minute},
		"with no SelfSubjectReview": {func(r *rig) { r.fail(http.StatusNotFound, "", selfReview) }, time.Minute},
	} {
		t.Run(what, func(t *testing.T) {
			withRig(t, func(_ *testing.T, r *rig) {
				c.prepare(r)
				r.grant(right{name: "a", user: "alice"})
				w := r.watch("alice", "web")
				r.flowFor(25*time.Minute, w)
				r.with(func() { clear(r.enforced) })
				r.expectForbidden(w, c.bound)
			})
		})
	}
}

func TestANewReadDoesNotUseADecisionThatOnlyAWatchMayKeep(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		w := r.watch("alice", "web")
		r.with(func() { clear(r.enforced) })
		r.flowFor(time.Minute, w)
		r.expect(Denied, "alice", "watch", "web")
		r.expectForbidden(w, time.Second)
	})
}

func TestOnceRBACIsOutOfSightADecisionLastsAMinute(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		w := r.watch("alice", "web")
		r.flowFor(90*time.Second, w)
		r.fail(http.StatusServiceUnavailable, "", rbacRequest)
		r.cutRBAC()
		r.revoke("a", 0)
		r.expectForbidden(w, time.Minute)
	})
}

func TestAWatchEndsWithinAMinuteOfItsTokenOrItsGroup(t *testing.T) {
	for _, before := range []time.Duration{0, 90 * time.Second} { // before and after the first confirmation
		withRig(t, func(t *testing.T, r *rig) {
			r.grant(right{name: "a", group: "team"})
			r.with(func() { r.groups["alice"], r.groups["bob"] = []string{"team"}, []string{"team"} })
			alice, bob := r.watch("alice", "web"), r.watch("bob", "web")
			r.flowFor(before, alice, bob)
			r.with(func() { r.groups["alice"] = []string{"other"} })
			r.fail(http.StatusUnauthorized, "bob", accessReview, selfReview, realRequest)
			r.expectForbidden(alice, time.Minute)
			if !errors.Is(bob.end(), io.EOF) {
				t.Errorf("with a dead token the watch's end is %v", bob.end())
			}
		})
	}
}

func TestAnyChangeOfGroupsHasTheDecisionsReviewed(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		w := r.watch("alice", "web")
		r.flowFor(time.Minute, w)
		r.with(func() {
			r.groups["alice"] = []string{"denied-by-a-webhook"}
			clear(r.enforced)
		})
		r.expectForbidden(w, time.Minute)
	})
}

func TestAnRBACChangeCostsOnlyTheDecisionsThatItCanTakeAway(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		r.grant(right{name: "b", user: "bob"})
		r.grant(right{name: "spare", user: "bob"})
		alice, bob := r.watchMany("alice", 20), r.watchMany("bob", 3)
		elapse(time.Second)
		r.take()
		for range 5 {
			r.grant(right{name: "other", user: "carol"})
			r.revoke("other", 0)
			r.flowFor(time.Second, alice...)
		}
		r.expectRequests(0, "after changes to another's binding")

		r.revoke("b", 0)
		r.flowFor(5*time.Second, bob...)
		r.expectRequests(3, "after Bob lost one of two bindings")
		r.revoke("spare", authorizerLag/2)
		r.expectForbidden(bob[0], time.Second)
	})
}

func TestAnAuthorizerThatLagsFarBehindIsAskedUntilItHasCaughtUp(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		w := r.watch("alice", "web")
		elapse(time.Second)
		r.take()
		r.revoke("a", 8*time.Second)
		r.expectForbidden(w, 20*time.Second)
		if _, total := r.take(); total > 6 {
			t.Errorf("that took %d reviews", total)
		}
	})
}

func TestADecisionWithNoKnownReasonIsReviewedAfterAnyLossInItsReach(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.reason = "RBAC: allowed by something new"
		r.grant(right{name: "a", user: "alice", namespace: "web"})
		w := r.watch("alice", "web")
		elapse(2 * time.Second)
		r.take()
		r.grant(right{name: "elsewhere", user: "bob", namespace: "db"})
		r.revoke("elsewhere", 0)
		r.flowFor(3*time.Second, w)
		r.expectRequests(0, "after a gain, and a loss in another namespace")

		// Changes that never stop must not put the review off.
		for i := range 30 {
			r.grant(right{name: "churn", user: "bob"})
			r.revoke("churn", 0)
			if i == 10 {
				r.revoke("a", 0)
			}
			elapse(100 * time.Millisecond)
		}
		r.expectForbidden(w, 0)
	})
}

func TestALostRightToImpersonateIsFoundOnceTheServersCacheHasLapsed(t *testing.T) {
	for _, cached := range []time.Duration{0, impersonationCache, 2 * impersonationCache} {
		withRig(t, func(_ *testing.T, r *rig) {
			r.grant(right{name: "act", user: "deputy", verb: "impersonate"})
			r.grant(right{name: "read", user: "alice", namespace: "web", verb: "watch"})
			r.grant(right{name: "other", user: "bob", verb: "list"})
			w := r.watch("deputy as alice", "web")
			elapse(2 * time.Second)
			r.take()
			r.revoke("other", 0)
			r.flowFor(22*time.Second, w)
			r.expectRequests(1, "after a loss that has nothing to do with impersonation")

			r.revoke("act", cached)
			r.expectForbidden(w, cached+time.Second)
		})
	}
}

func TestWhenAWideRightGoesOnlyTheWatchesThatNeededItEnd(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "all", user: "alice"})
		r.grant(right{name: "web", user: "alice", namespace: "web"})
		all, kept, lost := r.watch("alice", ""), r.watch("alice", "web/a"), r.watch("alice", "db")
		r.expectRequests(1, "for three watches")
		r.revoke("all", 0)
		r.expectForbidden(all, 2*time.Second)
		r.expectForbidden(lost, 0)
		r.flowFor(15*time.Minute, kept)
	})
}

func TestAConsumerThatTheClusterKeepsWaitingDelaysNobodyElse(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.reason = "none that names a binding, so that every change has every decision reviewed"
		for _, user := range []string{"alice", "bob", "carol"} {
			r.grant(right{name: user, user: user})
		}
		r.watchMany("bob", 300)
		alice, carol := r.watch("alice", ""), r.watch("carol", "")
		elapse(2 * time.Second)
		r.fail(hang, "bob", accessReview, selfReview, realRequest)
		r.grant(right{name: "other", user: "dave"})
		r.revoke("other", 0)
		r.flowFor(5*time.Second, alice, carol)
		r.revoke("alice", 0)
		r.expectForbidden(alice, 2*time.Second)
		r.flowFor(3*time.Minute, carol)
	})
}

func TestOfOneConsumersDecisionsTheOneThatLapsesFirstIsRenewedFirst(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.settings.RBACDecisionTTL = r.settings.AuthorizationTTL
		r.grant(right{name: "all", user: "bob", verb: "watch"})
		r.grant(right{name: "one", user: "bob", verb: "list"})
		r.watchMany("bob", 20*maxRenewals)
		r.with(func() { r.latency = 900 * time.Millisecond })
		r.take()
		for total := 0; total == 0; {
			elapse(100 * time.Millisecond)
			_, total = r.take()
		}
		// The others now queue for 18 s, with at least 3 s left to run. This one's doubt gives it less.
		r.with(func() { r.latency = 0 })
		urgent := r.hold(r.question("bob", "list", ""))
		r.with(func() { r.latency = 900 * time.Millisecond })
		r.revoke("one", 0)
		r.expectForbidden(urgent, 3*time.Second)
	})
}

func TestWatchesGoOnWhileAdmissionHangs(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		watches := r.watchMany("alice", 50)
		r.flowFor(2*time.Minute, watches...)
		r.fail(hang, "", accessReview, selfReview)
		r.flowFor(15*time.Minute, watches...)
	})
}

func TestAWatchThatCannotBeRenewedIsUnsharedAndLaterComesBack(t *testing.T) {
	for _, fault := range []int{hang, http.StatusTooManyRequests} {
		withRig(t, func(t *testing.T, r *rig) {
			r.grant(right{name: "a", user: "alice"})
			w := r.watchMany("alice", 100)[0]
			r.fail(fault, "", accessReview, selfReview, realRequest)
			elapse(2 * time.Minute)
			r.take()
			began := time.Now()
			covered, err := w.Await(w.ctx, began)
			if covered || err != nil || !w.unshared.Load() || time.Since(began) > maxHold {
				t.Errorf("after %v it is covered: %v, with the error %v", time.Since(began), covered, err)
			}

			elapse(10 * time.Minute)
			if _, total := r.take(); w.end() != nil || total > 10*60*maxRenewals {
				t.Errorf("after %d requests the watch's end is %v", total, w.end())
			}
			r.heal()
			elapse(20 * time.Second)
			if w.unshared.Load() || !w.Covers(time.Now()) {
				t.Errorf("after the fault %d it has not come back", fault)
			}
		})
	}
}

func TestADecisionInDoubtLapsesInSecondsIfItCannotBeReviewed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		w := r.watch("alice", "")
		elapse(time.Second)
		r.fail(http.StatusTooManyRequests, "", accessReview, realRequest)
		r.revoke("a", 0)
		elapse(doubtLimit + planSpacing + time.Millisecond)
		if w.Covers(time.Now()) {
			t.Error("events still pass")
		}
	})
}

func TestInAnOutageADecisionCoversOlderDataUntilMaxStaleness(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		w, before := r.watch("alice", ""), time.Now()
		r.fail(http.StatusServiceUnavailable, "", accessReview, selfReview, realRequest)
		r.noteReachable(false)
		elapse(4 * time.Minute)
		permit, _ := r.check("alice", "watch", "web")
		if !permit.Covers(before) || permit.Covers(before.Add(time.Second)) || w.end() != nil {
			t.Errorf("the permit doesn't end where the outage begins, or the watch has ended: %v", w.end())
		}
		_, err := w.Await(w.ctx, time.Now())
		if waited := time.Since(before); !apierrors.IsServiceUnavailable(err) || w.unshared.Load() || waited > 310*time.Second {
			t.Errorf("after %v the watch's end is %v", waited, err)
		}
		r.expect(Unknown, "alice", "watch", "")
	})
}

func TestAStartingServersRefusalHoldsEventsAndEndsNoWatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.blind()
		r.grant(right{name: "a", user: "alice"})
		w := r.watch("alice", "")
		r.revoke("a", 0)
		r.noteReachable(false)
		elapse(time.Second)
		r.noteReachable(true)
		began := time.Now()
		time.AfterFunc(5*time.Second, func() { r.grant(right{name: "a", user: "alice"}) })
		covered, err := w.Await(w.ctx, began)
		if !covered || err != nil || time.Since(began) < 5*time.Second {
			t.Errorf("after %v it is covered: %v, with the error %v", time.Since(began), covered, err)
		}
	})
}

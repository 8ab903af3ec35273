package access

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestEqualQuestionsShareOneReviewUntilItLapses(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.blind()
		r.grant(right{name: "a", user: "alice"})
		r.with(func() { r.latency = time.Second / 2 })
		var checks sync.WaitGroup
		for range 50 {
			checks.Go(func() { r.expect(Allowed, "alice", "list", "web") })
		}
		checks.Wait()
		r.revoke("a", 0)
		elapse(9 * time.Second)
		r.expect(Allowed, "alice", "list", "web")
		r.expectRequests(1, "within ten seconds")

		elapse(time.Second / 2)
		r.expect(Denied, "alice", "list", "web")
		r.grant(right{name: "a", user: "alice"})
		r.expect(Allowed, "alice", "list", "web")
	})
}

func TestADecisionAnswersOnlyNarrowerQuestionsOfItsConsumerAndVerb(t *testing.T) {
	for what, c := range map[string]struct {
		decided string
		change  func(*Question)
		want    Verdict
	}{
		"a name":            {"web", func(q *Question) { q.Selector.Fields = "metadata.name=a" }, Allowed},
		"labels":            {"web", func(q *Question) { q.Selector.Labels = "a" }, Allowed},
		"a namespace":       {"", func(q *Question) { q.Namespace, q.Selector.Labels = "web", "a" }, Allowed},
		"all names":         {"web/a", func(q *Question) { q.Selector.Fields = "" }, Denied},
		"another name":      {"web/a", func(q *Question) { q.Selector.Fields = "metadata.name=b" }, Denied},
		"all namespaces":    {"web", func(q *Question) { q.Namespace = "" }, Denied},
		"another namespace": {"web", func(q *Question) { q.Namespace = "db" }, Denied},
		"another consumer":  {"", func(q *Question) { q.Consumer.Key = "other" }, Denied},
		"another verb":      {"", func(q *Question) { q.Verb = "watch" }, Denied},
		"another prefix":    {"", func(q *Question) { q.Prefix = "/clusters/root" }, Denied},
		"another group":     {"", func(q *Question) { q.Group = "apps" }, Denied},
		"another version":   {"", func(q *Question) { q.Version = "v2" }, Denied},
		"another resource":  {"", func(q *Question) { q.Resource = "secrets" }, Denied},
	} {
		withRig(t, func(t *testing.T, r *rig) {
			r.blind()
			r.grant(right{name: "a", user: "alice"})
			r.expect(Allowed, "alice", "list", c.decided)
			r.revoke("a", 0)
			other := r.question("alice", "list", c.decided)
			c.change(&other)
			if _, got := r.checker.Check(t.Context(), other); got != c.want {
				t.Errorf("about %s: %s, want %s", what, got, c.want)
			}
		})
	}
}

func TestManyNarrowQuestionsCostOneWideOneAndARefusedWideOneIsNotRepeated(t *testing.T) {
	const n = 50
	names := func(i int) string { return fmt.Sprint("web/", i) }
	spread := func(i int) string { return fmt.Sprint([]string{"web/", "db/"}[i%2], i) }
	var byName []right
	for i := range n {
		byName = append(byName, right{name: fmt.Sprint(i), user: "alice", namespace: "web", object: fmt.Sprint(i)})
	}
	twoNamespaces := []right{{name: "a", user: "alice", namespace: "web"}, {name: "b", user: "alice", namespace: "db"}}
	for what, c := range map[string]struct {
		rights []right
		target func(int) string
		most   int
	}{
		"one name, again and again":       {byName, func(int) string { return "web/0" }, 1},
		"names, with the namespace":       {twoNamespaces, names, 2},
		"namespaces, with the cluster":    {[]right{{name: "a", user: "alice"}}, spread, 3},
		"names in two namespaces":         {twoNamespaces, spread, 5},
		"names, with only those of names": {byName, names, n + 1},
	} {
		for _, verb := range []string{"watch", "get"} {
			withRig(t, func(t *testing.T, r *rig) {
				for _, right := range c.rights {
					r.grant(right)
				}
				r.with(func() { r.latency = time.Millisecond })
				var checks sync.WaitGroup
				for i := range n {
					checks.Go(func() { r.expect(Allowed, "alice", verb, c.target(i)) })
				}
				checks.Wait()
				if _, total := r.take(); total > c.most {
					t.Errorf("to %s %s took %d requests, want at most %d", verb, what, total, c.most)
				}
			})
		}
	}
}

func TestANodeAgentCostsOneReviewForEachQuestionEvenOnANewProxy(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "agents", user: "agent"})
		for _, resource := range []string{"pods", "nodes", "services"} {
			q := r.question("agent", "list", "")
			q.Resource, q.Selector.Fields = resource, "spec.nodeName=a"
			r.checker.Check(r.t.Context(), q)
			q.Verb = "watch"
			r.hold(q)
		}
		elapse(25 * time.Second)
		r.expectRequests(6, "at the start")
	})
}

func TestOnlyRBACsWordOnEveryNameAnswersAGet(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.blind()
		r.grant(right{name: "a", user: "alice"})
		r.with(func() { r.reason = "a webhook's" })
		r.expect(Allowed, "alice", "get", "web/a")
		r.expect(Allowed, "alice", "get", "web/b")
		r.revoke("a", 0)
		r.expect(Denied, "alice", "get", "web/c")
	})
}

func TestARightToGetTheEmptyNameIsNoRightToGetEveryName(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice", object: "mine"})
		r.grant(right{name: "b", user: "alice", noName: true})
		r.expect(Allowed, "alice", "get", "web/mine")
		r.expect(Denied, "alice", "get", "web/other")
	})
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		r.expect(Allowed, "alice", "get", "web/a")
		r.expect(Allowed, "alice", "get", "web/b")
		elapse(2 * time.Second)
		r.grant(right{name: "a", user: "alice", noName: true}) // the role is narrowed
		elapse(time.Second)
		r.expect(Denied, "alice", "get", "web/c")
	})
}

func TestAGetOfANamespaceIsAskedInThatNamespace(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice", namespace: "web"})
		q := r.question("alice", "get", "/web")
		q.Resource = "namespaces"
		if _, verdict := r.checker.Check(t.Context(), q); verdict != Allowed {
			t.Errorf("it is %s", verdict)
		}
	})
}

func TestTheRealRequestStandsInForAReviewThatIsSlowOrFails(t *testing.T) {
	for _, fault := range []int{hang, 403, 404, 429, 500} {
		withRig(t, func(t *testing.T, r *rig) {
			r.grant(right{name: "a", user: "alice", namespace: "web"})
			r.fail(fault, "", accessReview)
			began := time.Now()
			for _, verb := range []string{"list", "watch", "get"} {
				r.expect(Allowed, "alice", verb, "web/a")
				r.expect(Denied, "alice", verb, "db/a")
			}
			if took := time.Since(began); took > slowReview {
				t.Errorf("with the fault %d they took %v", fault, took)
			}
		})
	}
}

func TestFewOfTheReviewsThatQueueInABurstAreAskedTwice(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const agents, queue = 500, 25 * time.Second
		var asking sync.WaitGroup
		var forwarded atomic.Int64
		for i := range agents {
			user := fmt.Sprint("agent", i)
			r.grant(right{name: user, user: user})
			r.with(func() { r.latency = time.Duration(i+1) * queue / agents })
			asking.Go(func() {
				if _, verdict := r.check(user, "list", ""); verdict != Allowed {
					forwarded.Add(1)
				}
			})
			synctest.Wait()
		}
		asking.Wait()
		const limit = agents + agents/10
		if _, asked := r.take(); asked+int(forwarded.Load()) > limit {
			t.Errorf("%d reads cost %d checks and %d forwards, want at most %d in all", agents, asked, forwarded.Load(), limit)
		}
	})
}

func TestACrowdSoonHasItsAnswersWhileAdmissionHangs(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.with(func() { r.latency = 50 * time.Millisecond })
		r.fail(hang, "", accessReview)
		began := time.Now()
		var asking sync.WaitGroup
		for i := range 500 {
			user := fmt.Sprint("agent", i)
			r.grant(right{name: user, user: user})
			asking.Go(func() { r.expect(Allowed, user, "list", "") })
		}
		asking.Wait()
		if took := time.Since(began); took > 2*slowReview {
			t.Errorf("they took %v", took)
		}
	})
}

func TestAReadGivesUpSoonAfterItsRealRequestHangsToo(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		r.fail(hang, "", accessReview, realRequest)
		began := time.Now()
		r.expect(Unknown, "alice", "list", "")
		if took := time.Since(began); took > slowReview+requestTimeout {
			t.Errorf("it took %v", took)
		}
	})
}

func TestAReviewThatWasSlowIsStillTriedWhenTheRealRequestFails(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		r.fail(hang, "", accessReview)
		r.expect(Allowed, "alice", "list", "")
		r.fail(http.StatusServiceUnavailable, "", realRequest)
		r.expect(Allowed, "alice", "watch", "")
	})
}

func TestALapsedDecisionIsNotHonouredWhileTheClusterIsUp(t *testing.T) {
	for _, fault := range []int{hang, 429, 500, 503} {
		withRig(t, func(_ *testing.T, r *rig) {
			r.grant(right{name: "a", user: "alice"})
			r.grant(right{name: "b", user: "bob"})
			r.expect(Allowed, "alice", "list", "")
			r.expect(Allowed, "bob", "list", "")
			elapse(time.Second)
			r.fail(fault, "", accessReview, realRequest)

			r.revoke("b", 0)
			elapse(time.Millisecond)
			r.expect(Unknown, "bob", "list", "")
			elapse(time.Minute)
			if fault == http.StatusServiceUnavailable {
				r.expect(Allowed, "alice", "list", "") // the probe may be about to find the cluster down
				elapse(r.settings.Streams.NotFoundTimeout)
			}
			r.expect(Unknown, "alice", "list", "")
		})
	}
}

func TestAnAnswerFromBeforeAnOutageCoversNothingAfterIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		r.with(func() { r.latency = time.Second / 2 })
		time.AfterFunc(time.Second/4, func() { r.noteReachable(false) })
		permit, _ := r.check("alice", "list", "")
		if permit.Covers(time.Now()) {
			t.Error("the permit reaches into the outage")
		}
	})
}

func TestRefusalsAndOldDecisionsLeaveNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		remembered := func() (consumers int) {
			elapse(0)
			r.checker.each(func(*renewer) { consumers++ })
			return consumers
		}
		r.grant(right{name: "a", user: "alice"})
		r.watch("alice", "web").Release()
		r.expect(Denied, "bob", "list", "web")
		r.expect(Unknown, "alice", "list", strings.Repeat("x", maxScopeBytes))
		r.fail(http.StatusUnauthorized, "stranger", accessReview)
		r.expect(Unauthenticated, "stranger", "list", "web")
		atFirst := remembered()
		r.take()

		elapse(7 * time.Minute)
		if atFirst != 1 || remembered() != 0 {
			t.Errorf("%d consumers were remembered, and later %d", atFirst, remembered())
		}
		r.expectRequests(0, "with no watch open")
	})
}

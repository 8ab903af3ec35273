package access

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

const agent = "system:serviceaccount:web:agent"

// boundToken is one of many tokens of the service account. The fake takes it for that user, whatever it claims.
func boundToken(pod int) string {
	claims := jwt.MapClaims{"sub": agent, "jti": fmt.Sprint(pod), "kubernetes.io": struct{}{}}
	token, _ := jwt.NewWithClaims(jwt.SigningMethodNone, claims).SignedString(jwt.UnsafeAllowNoneSignatureType)
	return token
}

func (r *rig) startAgents(count int) (watches []*openWatch) {
	for pod := range count {
		token := boundToken(pod)
		r.with(func() { r.users[token] = agent })
		r.expect(Allowed, token, "list", fmt.Sprint("web/node-", pod))
		watches = append(watches, r.watch(token, fmt.Sprint("web/node-", pod)))
	}
	return watches
}

func withDefaults(t *testing.T, test func(*testing.T, *rig)) {
	withRig(t, func(t *testing.T, r *rig) {
		r.settings.AuthorizationTTL = settings.DefaultCluster().AuthorizationTTL
		r.grant(right{name: "a", user: agent})
		test(t, r)
	})
}

func TestACrowdCostsOneRequestForEachTokenAndFewAtRest(t *testing.T) {
	withDefaults(t, func(t *testing.T, r *rig) {
		const count = 200
		watches := r.startAgents(count)
		if counts, total := r.take(); total > count+10 {
			t.Errorf("the start cost %v", counts)
		}
		for range 30 {
			elapse(time.Minute)
			r.flowFor(time.Second, watches...)
		}
		if counts, total := r.take(); total > 30*30 {
			t.Errorf("half an hour cost %v", counts)
		}
		r.revoke("a", 0)
		elapse(doubtLimit)
		for _, w := range watches {
			if !apierrors.IsForbidden(w.end()) {
				t.Fatalf("a watch that lost its right ended with %v", w.end())
			}
		}
	})
}

func TestAWatchThatComesBackAtOnceGoesOnUnderItsDecisionAndNoLonger(t *testing.T) {
	withDefaults(t, func(_ *testing.T, r *rig) {
		resume := func(target string) Question {
			q := r.question(boundToken(3), "watch", target)
			q.Resumes = true
			return q
		}
		w := r.startAgents(5)[3]
		elapse(time.Minute)
		r.take()
		w.Release()
		w = r.hold(resume("web/node-3"))
		r.expectRequests(0, "at a reconnect")

		w.Release()
		elapse(r.settings.ReadTTL)
		w = r.hold(resume("web/node-3"))
		r.expectRequests(1, "after a pause")

		elapse(time.Minute)
		r.fail(http.StatusUnauthorized, boundToken(3), accessReview, selfReview, realRequest)
		for began := time.Now(); w.end() == nil; elapse(time.Minute) {
			if time.Since(began) > r.settings.AuthorizationTTL {
				r.t.Fatal("reconnects have kept a dead token's watch open")
			}
			w.Release()
			w = r.hold(resume("web/node-3"))
		}
	})
}

func TestOnlyTheWatchThatWasLeftGoesOnUnchecked(t *testing.T) {
	withDefaults(t, func(t *testing.T, r *rig) {
		for _, c := range []struct {
			target  string
			resumes bool
		}{{"web/node-0", false}, {"web/node-1", true}} {
			w := r.watch(agent, "web/node-0")
			elapse(time.Minute)
			w.Release()
			q := r.question(agent, "watch", c.target)
			if q.Resumes = c.resumes; r.checker.Knows(q) {
				t.Errorf("%+v needs no check", c)
			}
		}
	})
}

func TestNoDecisionPassesToAnotherUserOrWhileAnotherAuthorizerDecides(t *testing.T) {
	withDefaults(t, func(_ *testing.T, r *rig) {
		r.startAgents(5)
		r.expect(Denied, boundToken(100), "list", "web/node-1")

		dead := boundToken(101)
		r.fail(http.StatusUnauthorized, dead, accessReview, selfReview, realRequest)
		r.expect(Unauthenticated, dead, "list", "web/node-1")

		r.failed.Store(status.RBACOnly)
		elapse(r.settings.ReadTTL)
		r.take()
		r.startAgents(5)
		if counts, _ := r.take(); counts[accessReview] != 10 || counts[selfReview] > 0 {
			r.t.Errorf("with another authorizer five agents cost %v", counts)
		}
	})
}

func TestAMemberOfMastersNeedsNoReviewUntilItLeaves(t *testing.T) {
	withDefaults(t, func(t *testing.T, r *rig) {
		r.with(func() { r.groups["root"] = []string{"system:masters"} })
		r.checker.opts.Names.Resolve(r.question("root", "list", "").Consumer, "", func(string) {})
		var watches []*openWatch
		for i := range 57 {
			r.expect(Allowed, "root", "get", fmt.Sprint("web/", i))
			watches = append(watches, r.watch("root", fmt.Sprint("namespace-", i)))
		}
		r.expectRequests(1, "for all its reads")
		r.flowFor(20*time.Minute, watches...)
		if counts, total := r.take(); total > 4 {
			t.Errorf("twenty minutes cost %v", counts)
		}
		r.with(func() { r.groups["root"] = nil })
		elapse(r.settings.ReadTTL)
		r.expect(Denied, "root", "get", "web/1")
	})
}

package access

import (
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

func TestOneAcceptedRequestKeepsACredentialsOtherDecisionsThatRBACMade(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		readAll := func() {
			for _, verb := range []string{"list", "watch", "get"} {
				r.expect(Allowed, "alice", verb, "web/one")
			}
		}
		readAll()
		elapse(11 * time.Second)
		r.take()
		readAll()
		r.expectRequests(1, "after ten seconds")

		r.failed.Store(status.RBACOnly)
		elapse(11 * time.Second)
		readAll()
		r.expectRequests(3, "with another authorizer")
	})
}

func TestWithAnotherAuthorizerADecisionAnswersOnlyItsOwnQuestion(t *testing.T) {
	withRig(t, func(_ *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		r.expect(Allowed, "alice", "list", "")
		elapse(time.Second)
		r.expect(Allowed, "alice", "list", "web")
		r.expectRequests(1, "with RBAC alone")

		r.failed.Store(status.RBACOnly)
		for _, namespace := range []string{"a", "b", "c"} {
			r.expect(Allowed, "alice", "list", namespace)
			r.expect(Allowed, "alice", "get", namespace+"/one")
		}
		r.expectRequests(6, "with another authorizer")
	})
}

func TestAWatchLeavesAWideDecisionOnceAnotherAuthorizerHasCome(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.grant(right{name: "a", user: "alice"})
		whole, part := r.watch("alice", ""), r.watch("alice", "web")
		defer whole.Release()
		defer part.Release()
		if part.decision.Load() != whole.decision.Load() {
			t.Fatal("the watches don't share a decision")
		}
		r.failed.Store(status.RBACOnly)
		elapse(r.settings.RBACDecisionTTL)
		if got := part.decision.Load().scope.Namespace; got != "web" {
			t.Errorf("the watch of one namespace rests on a decision about %q", got)
		}
		r.flowFor(time.Minute, whole, part)
	})
}

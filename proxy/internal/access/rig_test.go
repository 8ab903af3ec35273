package access

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// rig is a checker with the default settings, and the cluster that it asks, in virtual time.
type rig struct {
	*fake
	checker  *Checker
	settings *settings.Cluster
	t        *testing.T
	// failed is the premise that doesn't hold, if any.
	failed atomic.Value
}

func (r *rig) Holds(name status.PremiseName) bool {
	failed := r.failed.Load()
	return failed != name && failed != status.SameAnswers
}

func (r *rig) Check(_ context.Context, name status.PremiseName) (bool, error) {
	return r.Holds(name), nil
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, fake: newFake(), settings: new(settings.DefaultCluster())}
		r.settings.AuthorizationTTL = time.Minute          // so that it can be told from RBACDecisionTTL
		r.settings.Streams.SilenceTimeout = 24 * time.Hour // the fake sends no bookmarks
		r.checker = NewChecker(Options{
			Rules: func() read.Rules { return read.Rules{Settings: r.settings, HasCredential: true} },
			Own:   read.Own{Transport: r.fake}, Premises: r, Names: identity.NewNames(func(error) {}), Panicked: func(cause any) { t.Error(cause) },
			Reviews: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "reviews"}, []string{"result", "cause"}),
		})
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { r.checker.Run(ctx) })
		defer running.Wait()
		defer stop()
		test(t, r)
	})
}

// blind keeps the proxy from reading RBAC, until the next fault is set.
func (r *rig) blind() { r.fail(http.StatusForbidden, "", rbacRequest) }

// question is about pods. The user may be "NAME as OTHER", and the target is "[NAMESPACE][/NAME]".
func (r *rig) question(user, verb, target string) Question {
	header := http.Header{}
	user, as, impersonates := strings.Cut(user, " as ")
	header.Set("Authorization", "Bearer "+user)
	if impersonates {
		header.Set("Impersonate-User", as)
	}
	q := Question{Verb: verb}
	q.Consumer, _ = (&identity.Identifier{NoCredential: r.fake}).Identify(&http.Request{Header: header})
	q.Version, q.Resource = "v1", "pods"
	q.Namespace, q.Name, _ = strings.Cut(target, "/")
	if verb != "get" && q.Name != "" {
		q.Selector, _ = query.ParseSelector("", "metadata.name="+q.Name)
		q.Name = ""
	}
	return q
}

func (r *rig) check(user, verb, target string) (*Permit, Verdict) {
	return r.checker.Check(r.t.Context(), r.question(user, verb, target))
}

func (r *rig) expect(want Verdict, user, verb, target string) {
	r.t.Helper()
	if _, got := r.check(user, verb, target); got != want {
		r.t.Errorf("%s, to %s %q: %s, want %s", user, verb, target, got, want)
	}
}

// expectRequests checks what consumers have sent since the last look.
func (r *rig) expectRequests(want int, when string) {
	r.t.Helper()
	counts, total := r.take()
	if total != want {
		r.t.Errorf("%s there were %d requests, want %d: %v", when, total, want, counts)
	}
}

// openWatch is a watch, as the checker sees it.
type openWatch struct {
	*pass
	ctx      context.Context
	unshared atomic.Bool
}

func (r *rig) watch(user, target string) *openWatch {
	r.t.Helper()
	return r.hold(r.question(user, "watch", target))
}

func (r *rig) hold(q Question) *openWatch {
	r.t.Helper()
	permit, verdict := r.checker.Check(r.t.Context(), q)
	if verdict != Allowed {
		r.t.Fatalf("the watch of %s is %s", q.Path(), verdict)
	}
	synctest.Wait() // until RBAC has been listed
	ctx, end := context.WithCancelCause(r.t.Context())
	w := &openWatch{ctx: ctx}
	w.pass = r.checker.hold(permit, control{End: end, Sharing: w})
	return w
}

func (w *openWatch) Unshare(source.Reason) { w.unshared.Store(true) }
func (w *openWatch) Share()                { w.unshared.Store(false) }

func (w *openWatch) end() error { return context.Cause(w.ctx) }

// flowFor lets time pass, and checks that no event of the watches would be held or refused meanwhile.
func (r *rig) flowFor(d time.Duration, watches ...*openWatch) {
	r.t.Helper()
	const step = 250 * time.Millisecond
	for passed := step; passed <= d; passed += step {
		elapse(step)
		for _, w := range watches {
			if w.end() != nil || !w.Covers(time.Now()) {
				r.t.Fatalf("after %v the watch of %s is not covered; its end is %v", passed, w.question.Path(), w.end())
			}
		}
	}
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) noteReachable(reachable bool) {
	state := status.ClusterDown
	if reachable {
		state = status.ClusterReady
	}
	r.checker.NoteHealth(r.checker.health.Load().Next(state, r.settings.Streams.NotFoundTimeout))
}

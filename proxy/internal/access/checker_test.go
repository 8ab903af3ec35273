package access

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
)

// rig is a checker with the default settings, and the cluster that it asks.
type rig struct {
	*Checker
	t        *testing.T
	question Question
	// code is what the cluster would answer the real request, and latency how long a review takes.
	code, asked, latency atomic.Int64
}

func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	r.asked.Add(1)
	code := int(r.code.Load())
	time.Sleep(time.Duration(r.latency.Load()))
	body := fmt.Sprintf(`{"kind":"SelfSubjectAccessReview","status":{"allowed":%v}}`, code == http.StatusOK)
	if request.Method == http.MethodPost && code == http.StatusForbidden {
		code = http.StatusCreated
	}
	return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		reviews := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "reviews"}, []string{"result"})
		r := &rig{t: t, Checker: NewChecker(new(settings.DefaultCluster()), reviews, func(cause any) { t.Error(cause) })}
		r.code.Store(http.StatusOK)
		r.question.Consumer, _ = (&identity.Identifier{NoCredential: r}).Identify(&http.Request{Header: http.Header{"Authorization": {"Bearer a"}}})
		r.question.Verb, r.question.Version, r.question.Resource, r.question.Namespace = "watch", "v1", "pods", "here"
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { r.Run(ctx) })
		defer running.Wait()
		defer stop()
		test(t, r)
	})
}

func (r *rig) check() (*Permit, Verdict) { return r.Check(r.t.Context(), r.question) }

// hold opens a watch, and returns the context that ends with it.
func (r *rig) hold() (*Permit, context.Context) {
	permit, _ := r.check()
	ctx, end := context.WithCancelCause(r.t.Context())
	r.t.Cleanup(permit.Hold(end))
	return permit, ctx
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestEqualQuestionsShareOneReviewUntilItLapses(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.latency.Store(int64(time.Second))
		var checks sync.WaitGroup
		for range 50 {
			checks.Go(func() { r.check() })
		}
		checks.Wait()
		pass(58 * time.Second)
		r.code.Store(http.StatusForbidden)
		if _, verdict := r.check(); verdict != Allowed || r.asked.Load() != 1 {
			t.Errorf("%s after %d reviews", verdict, r.asked.Load())
		}
		pass(time.Second)
		if _, verdict := r.check(); verdict != Denied {
			t.Errorf("a minute after the review began: %s", verdict)
		}
		r.code.Store(http.StatusOK)
		if _, verdict := r.check(); verdict != Allowed {
			t.Errorf("with the right back: %s", verdict)
		}
	})
}

func TestNoDecisionAnswersAnotherQuestion(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.check()
		r.code.Store(http.StatusForbidden)
		for what, change := range map[string]func(*Question){
			"consumer":  func(q *Question) { q.Consumer = new(*q.Consumer); q.Consumer.Key = "b" },
			"verb":      func(q *Question) { q.Verb = "list" },
			"prefix":    func(q *Question) { q.Prefix = "/clusters/root" },
			"group":     func(q *Question) { q.Group = "apps" },
			"version":   func(q *Question) { q.Version = "v2" },
			"resource":  func(q *Question) { q.Resource = "secrets" },
			"namespace": func(q *Question) { q.Namespace = "" },
			"labels":    func(q *Question) { q.Selector.Labels = "a" },
			"fields":    func(q *Question) { q.Selector.Fields = "metadata.name=a" },
		} {
			other := r.question
			change(&other)
			if _, verdict := r.Check(t.Context(), other); verdict != Denied {
				t.Errorf("with another %s: %s", what, verdict)
			}
		}
	})
}

func TestAWatchEndsWithinAMinuteOfItsRight(t *testing.T) {
	for code, isCause := range map[int64]func(error) bool{
		http.StatusForbidden:    apierrors.IsForbidden,
		http.StatusUnauthorized: func(err error) bool { return errors.Is(err, io.EOF) },
	} {
		withRig(t, func(t *testing.T, r *rig) {
			permit, watch := r.hold()
			for range 600 {
				if pass(time.Second); !permit.Covers(time.Now()) {
					t.Fatal("the permit lapsed while the right held")
				}
			}
			r.code.Store(code)
			if pass(time.Minute); !isCause(context.Cause(watch)) || permit.Covers(time.Now().Add(-time.Hour)) {
				t.Errorf("after %d the watch's end is %v", code, context.Cause(watch))
			}
		})
	}
}

func TestAChangeToRBACEndsAWatchInSecondsAndThenCostsNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		_, watch := r.hold()
		r.NoteChange("")
		pass(2 * time.Second)
		before := r.asked.Load()
		r.NoteChange("elsewhere")
		r.check()
		if pass(5 * time.Second); r.asked.Load() != before {
			t.Errorf("%d reviews followed a change that was over, and one in another namespace", r.asked.Load()-before)
		}

		pass(800 * time.Millisecond)
		r.NoteChange("here")
		pass(authorizerLag)
		r.code.Store(http.StatusForbidden)
		if pass(2 * time.Second); !apierrors.IsForbidden(context.Cause(watch)) {
			t.Errorf("the watch's end is %v", context.Cause(watch))
		}
	})
}

func TestInAnOutageADecisionCoversOlderDataUntilMaxStaleness(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		_, watch := r.hold()
		before := time.Now()
		r.code.Store(http.StatusServiceUnavailable)
		r.NoteReachable(false)
		pass(time.Second)
		if permit, _ := r.check(); !permit.Covers(before) || permit.Covers(time.Now()) {
			t.Error("the permit doesn't end where the outage begins")
		}
		if pass(4 * time.Minute); watch.Err() != nil {
			t.Errorf("the watch ended early: %v", context.Cause(watch))
		}
		pass(70 * time.Second)
		if _, verdict := r.check(); verdict != Unknown || !apierrors.IsServiceUnavailable(context.Cause(watch)) {
			t.Errorf("the verdict is %s, and the watch's end %v", verdict, context.Cause(watch))
		}
	})
}

func TestAnAnswerFromBeforeAnOutageCoversNothingAfterIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.latency.Store(int64(2 * time.Second))
		time.AfterFunc(time.Second, func() { r.NoteReachable(false) })
		if permit, _ := r.check(); permit.Covers(time.Now()) {
			t.Error("the permit reaches into the outage")
		}
	})
}

func TestAStartingServersRefusalHoldsEventsAndEndsNoWatch(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		permit, watch := r.hold()
		r.code.Store(http.StatusForbidden)
		r.NoteReachable(false)
		pass(time.Second)
		r.NoteReachable(true)
		if pass(5 * time.Second); permit.Covers(time.Now()) {
			t.Error("events pass while the server refuses")
		}
		r.code.Store(http.StatusOK)
		if err := permit.Await(watch, time.Now()); err != nil {
			t.Errorf("the watch ended: %v", err)
		}
	})
}

func TestRefusalsAndOldDecisionsLeaveNothing(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.check()
		for _, code := range []int64{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
			r.code.Store(code)
			r.question.Namespace += "x"
			r.check()
		}
		remembered := func() int {
			r.mu.Lock()
			defer r.mu.Unlock()
			return len(r.allLocked()) + len(r.asking)
		}
		now := remembered()
		if pass(7 * time.Minute); now != 1 || remembered() != 0 {
			t.Errorf("%d things were remembered, and later %d", now, remembered())
		}
	})
}

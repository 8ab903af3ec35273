package proxy

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// maxAnswerTime is how long a read waits for a cluster that answers nothing. It is below the 32 s after which
// client-go gives up on discovery.
const maxAnswerTime = 30 * time.Second

// prober tells a silent cluster from a slow one.
type prober interface {
	ProbeSoon()
	AnsweredSince(time.Time) bool
}

// answerTimeout ends a read whose cluster answers nothing at all, in time for its consumer to be told why.
// It never ends one that is merely slow: a large list may take as long as it would on a direct connection.
type answerTimeout struct {
	request context.Context
	cluster prober
	limit   time.Duration
	end     context.CancelCauseFunc

	mu sync.Mutex
	// timer is nil once the wait is over.
	timer *time.Timer
}

// timeoutOf returns a request's own timeout, or zero.
func timeoutOf(r *http.Request) time.Duration {
	timeout, _ := time.ParseDuration(r.URL.Query().Get("timeout")) // the cluster judges one that is malformed
	return timeout
}

// awaitAnswer starts the wait for a request's answer. It returns nil for a write, which must not be given up
// while it may still be applied.
func awaitAnswer(cluster prober, r *http.Request, end context.CancelCauseFunc) *answerTimeout {
	if r.Method != http.MethodGet {
		return nil
	}
	t := &answerTimeout{request: r.Context(), cluster: cluster, limit: maxAnswerTime, end: end}
	if timeout := timeoutOf(r); timeout > 0 {
		t.limit = min(timeout, maxAnswerTime)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(t.limit/3, t.probe)
	return t
}

// probe runs a third of the way through the limit, and gives the cluster until nine tenths.
func (t *answerTimeout) probe() {
	if t.request.Err() != nil {
		return
	}
	asked := time.Now()
	t.cluster.ProbeSoon()
	t.after(t.limit*9/10-t.limit/3, func() {
		if t.cluster.AnsweredSince(asked) {
			t.after(t.limit/3, t.probe)
			return
		}
		t.giveUp()
	})
}

func (t *answerTimeout) after(wait time.Duration, step func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer = time.AfterFunc(wait, step)
	}
}

func (t *answerTimeout) giveUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.end(&diagnosis.Problem{
			Kind:  diagnosis.Timeout,
			Cause: fmt.Sprintf("the server did not answer in time (%s), nor does it answer for its version", t.limit),
			Cure:  "Check the API server, and the firewalls, VPN and load balancers on the way to it.",
		})
	}
}

// stop is called when the answer begins. It may be called again, and on nil.
func (t *answerTimeout) stop() {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
	}
}

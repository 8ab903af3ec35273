package proxy

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

// maxPatience is how long a read waits for a cluster that answers nothing. It is below the 32 s after which
// client-go gives up on discovery.
const maxPatience = 30 * time.Second

// prober tells a silent cluster from a slow one.
type prober interface {
	ProbeSoon()
	AnsweredSince(time.Time) bool
}

// patience ends a read whose cluster answers nothing at all, in time for its consumer to be told why.
// It never ends one that is merely slow: a large list may take as long as it would on a direct connection.
type patience struct {
	cluster prober
	limit   time.Duration
	end     context.CancelCauseFunc

	mu sync.Mutex
	// timer is nil once the wait is over.
	timer *time.Timer
}

// awaitAnswer starts the wait for a request's answer. It returns nil for a write, which must not be given up
// while it may still be applied.
func awaitAnswer(cluster prober, r *request) *patience {
	if r.Method != http.MethodGet {
		return nil
	}
	p := &patience{cluster: cluster, limit: maxPatience, end: r.cancelable()}
	timeout, err := time.ParseDuration(r.URL.Query().Get("timeout"))
	if err == nil && timeout > 0 {
		p.limit = min(timeout, maxPatience)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(p.limit/3, p.probe)
	return p
}

// probe runs a third of the way through the limit, and gives the cluster until nine tenths.
func (p *patience) probe() {
	asked := time.Now()
	p.cluster.ProbeSoon()
	p.after(p.limit*9/10-p.limit/3, func() {
		if p.cluster.AnsweredSince(asked) {
			p.after(p.limit/3, p.probe)
			return
		}
		p.giveUp()
	})
}

func (p *patience) after(wait time.Duration, step func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer = time.AfterFunc(wait, step)
	}
}

func (p *patience) giveUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.end(&diagnosis.Problem{
			Kind:  diagnosis.Timeout,
			Cause: fmt.Sprintf("the server did not answer in time (%s), nor does it answer for its version", p.limit),
			Cure:  "Check the API server, and the firewalls, VPN and load balancers on the way to it.",
		})
	}
}

// stop is called when the answer begins. It may be called again, and on nil.
func (p *patience) stop() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}

package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
)

const (
	// pluginPause is the least time between two runs, whatever came of the first.
	pluginPause = 2 * time.Second
	// expiryMargin keeps a credential from expiring on its way to the cluster.
	expiryMargin = 10 * time.Second
)

// issuer is an exec plugin or an auth-provider.
type issuer interface {
	// run returns a credential and its expiry, which is zero if it has none. It takes no longer than limit.
	run(ctx context.Context, server endpoint, limit time.Duration) (material, time.Time, error)
	// problem words a failure of the issuer.
	problem(what string) *diagnosis.Problem
}

// plugin shares one run of an issuer among all the requests that need it.
type plugin struct {
	issuer   issuer
	endpoint *endpoint
	life     *lifetime
	timeout  time.Duration

	mu sync.Mutex
	// running is closed when the run that is under way ends, and is nil between runs.
	running  chan struct{}
	issued   material
	err      error
	finished time.Time
	// expires is zero for a credential that holds until it is rejected.
	expires time.Time
}

func (p *plugin) credential(ctx context.Context) (material, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	expired := !p.expires.IsZero() && time.Until(p.expires) <= 0
	if p.running == nil && expired && time.Since(p.finished) > pluginPause {
		p.startLocked()
	}
	if running := p.running; running != nil {
		p.mu.Unlock()
		err := p.await(ctx, running)
		p.mu.Lock()
		if err != nil {
			return material{}, err
		}
	}
	return p.issued, p.err
}

func (p *plugin) await(ctx context.Context, running <-chan struct{}) error {
	select {
	case <-running:
		return nil
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) && errors.Is(context.Cause(ctx), context.Canceled) {
			return ctx.Err()
		}
		// The caller has timed out, and a plain time-out would blame the network.
		return p.issuer.problem("has not finished")
	}
}

// startLocked runs the plugin apart from any request, so that one which gives up does not fail the rest.
func (p *plugin) startLocked() {
	if err := p.life.start(p.run); err != nil {
		p.err = err
		return
	}
	p.running = make(chan struct{})
}

func (p *plugin) run(ctx context.Context) {
	issued, expiry, err := p.issuer.run(ctx, *p.endpoint, p.timeout)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.issued, p.err, p.finished, p.expires = issued, err, time.Now(), time.Time{}
	if err != nil {
		p.expires = p.finished
	} else if !expiry.IsZero() {
		p.expires = expiry.Add(-expiryMargin)
	}
	close(p.running)
	p.running = nil
}

// reject notes that the cluster answered 401 to a credential, unless that has been replaced since.
func (p *plugin) reject(used material) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if used.token == p.issued.token && (p.issued.cert == "" || used.cert == p.issued.cert) {
		p.expires = p.finished
	}
}

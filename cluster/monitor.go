package cluster

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// probePath costs the server nothing, and any answer to it shows that the server is there.
	probePath = "/version"
	// probeTimeout is longer than a dial, a handshake or an exec plugin may take, since their own errors say more.
	probeTimeout = defaultExecTimeout + 5*time.Second
	// probeInterval is for a cluster whose requests all succeed. With answerTime, it shows a fault within 30 s.
	probeInterval = 20 * time.Second
	// probeSpacing keeps a failing aggregated API from having the cluster probed at every request.
	probeSpacing = 500 * time.Millisecond
	// readinessTimeout is short, because requests wait for it during an outage.
	readinessTimeout = time.Second
	// maxProbeBytes is far above a version document or a readiness report.
	maxProbeBytes = 64 << 10
)

// Monitor keeps track of whether a cluster answers, and is ready. It asks /readyz at intervals, and /version
// within half a second of a request on one of its transports whose outcome contradicts the last probe.
//
// A proxy runs a Monitor for each of its clusters, so a program that embeds the proxy needs none of its own.
type Monitor struct {
	cluster *Cluster
	tuning  func() settings.Streams
	health  atomic.Pointer[Health]
	// readinessDue is when /readyz is next asked. Only probes use it.
	readinessDue time.Time
	// answered is when a probe last found the cluster up.
	answered  atomic.Pointer[time.Time]
	probeNow  chan struct{}
	readiness singleflight.Group
}

// NewMonitor starts nothing. The tuning may change while it runs.
func NewMonitor(c *Cluster, tuning func() settings.Streams) *Monitor {
	m := &Monitor{cluster: c, tuning: tuning, probeNow: make(chan struct{}, 1)}
	m.health.Store(&Health{State: status.ClusterLoading})
	return m
}

// Health is the outcome of the last probe.
func (m *Monitor) Health() *Health { return m.health.Load() }

// FailedChecks names the checks of /readyz that make the cluster degraded. The caller must not change the result.
func (m *Monitor) FailedChecks() []string {
	if failure, ok := errors.AsType[*notReady](m.health.Load().err); ok {
		return failure.checks
	}
	return nil
}

// ProbeSoon has the cluster probed within half a second, unless a probe is under way.
func (m *Monitor) ProbeSoon() {
	select {
	case m.probeNow <- struct{}{}:
	default:
	}
}

// AnsweredSince reports whether a probe has found the cluster up since a time.
func (m *Monitor) AnsweredSince(t time.Time) bool {
	answered := m.answered.Load()
	return answered != nil && !answered.Before(t)
}

// Starting returns an error if the server may be starting after an outage, and so answer 401, 403 or 404 for
// what it will allow in a moment. Call it before sending a request: a server that is ready afterwards may not
// have been ready when it answered.
func (m *Monitor) Starting(ctx context.Context) error {
	h := m.Health()
	if h.isReadyAgain == nil || h.isReadyAgain.Load() {
		return nil
	}
	if !h.IsSettled() {
		_, err, _ := m.readiness.Do("", func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readinessTimeout)
			defer cancel()
			return nil, m.client().CheckReady(ctx, "", h.starting)
		})
		if err != nil {
			return errStarting
		}
	}
	h.isReadyAgain.Store(true)
	return nil
}

// Run probes until ctx ends. It tells probed of each outcome before Health shows it.
// The fault is nil for a cluster that is ready.
func (m *Monitor) Run(ctx context.Context, probed func(*Health, *status.Fault)) {
	publish := func(state status.ClusterState, err error) {
		next := m.Health().Next(state, m.tuning().NotFoundTimeout)
		next.err = err
		probed(next, m.explain(err))
		m.health.Store(next)
	}
	var retry backoff.Backoff
	for {
		state, err := m.probeOrTell(ctx, func() { publish(status.ClusterDegraded, errSilent) })
		if ctx.Err() != nil {
			return
		}
		publish(state, err)

		if err == nil {
			retry.Reset()
			m.pause(ctx, time.Until(m.readinessDue))
		} else {
			retry.Max = m.tuning().MaxBackoff
			m.pause(ctx, retry.Next(err))
		}
	}
}

// probeOrTell probes, and calls silent meanwhile if a cluster that was ready is slow to answer.
func (m *Monitor) probeOrTell(ctx context.Context, silent func()) (status.ClusterState, error) {
	if m.Health().State != status.ClusterReady {
		return m.probe(ctx)
	}
	outcome := make(chan Health)
	go func() {
		state, err := m.probe(ctx)
		outcome <- Health{State: state, err: err}
	}()
	for slow := time.After(answerTime); ; {
		select {
		case found := <-outcome:
			return found.State, found.err
		case <-slow:
			silent()
		}
	}
}

// pause waits for the next probe, which a request's outcome may bring forward.
func (m *Monitor) pause(ctx context.Context, wait time.Duration) {
	due := time.After(wait)
	backoff.Sleep(ctx, min(wait, probeSpacing))
	select {
	case <-due:
	case <-m.probeNow:
	case <-ctx.Done():
	}
}

func (m *Monitor) client() kube.Client {
	return kube.Client{Transport: m.cluster.AsProxy(), MaxBytes: maxProbeBytes}
}

func (m *Monitor) explain(err error) *status.Fault {
	attempt := diagnosis.Attempt{Cluster: m.cluster.Name()}
	if !isNotReady(err) {
		attempt.Identity, attempt.Verb, attempt.Path = m.cluster.Identity(), "get", probePath
	}
	return diagnosis.Of(attempt, err)
}

// probe takes one request while the server goes on passing /readyz, or failing it.
func (m *Monitor) probe(ctx context.Context) (status.ClusterState, error) {
	last := m.health.Load()
	wasReady := last.State == status.ClusterReady
	readinessFirst := wasReady && !time.Now().Before(m.readinessDue) ||
		isNotReady(last.err) && !errors.Is(last.err, errSilent)
	if readinessFirst {
		switch err := m.askReadiness(ctx); {
		case err == nil:
			return status.ClusterReady, nil
		case isNotReady(err):
			return status.ClusterDegraded, err
		}
	}
	state, err := m.askVersion(ctx)
	if state != status.ClusterDown {
		m.answered.Store(new(time.Now()))
	}
	if err != nil || wasReady || readinessFirst {
		return state, err
	}
	if err := m.askReadiness(ctx); isNotReady(err) {
		return status.ClusterDegraded, err
	}
	return status.ClusterReady, nil // a server may have no /readyz, or keep it to itself
}

func (m *Monitor) askReadiness(ctx context.Context) error {
	m.readinessDue = time.Now().Add(probeInterval)
	err := askReadiness(ctx, m.cluster.AsProxy())
	if err == nil || isNotReady(err) && !errors.Is(err, errSilent) {
		m.answered.Store(new(time.Now()))
	}
	return err
}

func (m *Monitor) askVersion(ctx context.Context) (status.ClusterState, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, header, err := m.client().Read(kube.NewGet(ctx, probePath, nil, "application/json"))
	if err == nil || header != nil {
		return status.ClusterReady, nil // what the body holds doesn't matter
	}

	code, kind := kube.Code(err), m.explain(err).Kind
	switch {
	case code == 0 && (kind == diagnosis.ExecPlugin || kind == diagnosis.Credential):
		return status.ClusterDegraded, err // consumers with tokens of their own are still served
	case !kube.IsAnswer(err), code > http.StatusNotImplemented:
		return status.ClusterDown, err
	case code == http.StatusUnauthorized && m.cluster.HasCredential(),
		code == http.StatusTooManyRequests,
		kind == diagnosis.Impersonation:
		return status.ClusterDegraded, err
	default:
		return status.ClusterReady, nil
	}
}

// AsProxy is the cluster's AsProxy, with its outcomes observed.
func (m *Monitor) AsProxy() http.RoundTripper {
	return &observedTransport{monitor: m, next: m.cluster.AsProxy(), asProxy: true}
}

// NoCredential is the cluster's NoCredential, with its outcomes observed.
func (m *Monitor) NoCredential() http.RoundTripper {
	return &observedTransport{monitor: m, next: m.cluster.NoCredential()}
}

// observedTransport has the cluster probed when a request fails while it is up, or succeeds while it is down.
type observedTransport struct {
	monitor *Monitor
	next    http.RoundTripper
	asProxy bool
}

func (t *observedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	var failed bool
	if err != nil {
		failed = !errors.Is(context.Cause(request.Context()), context.Canceled)
	} else {
		code := response.StatusCode
		failed = code > http.StatusNotImplemented || t.asProxy && code == http.StatusUnauthorized
	}
	if failed != (t.monitor.Health().State == status.ClusterDown) {
		t.monitor.ProbeSoon()
	}
	return response, err
}

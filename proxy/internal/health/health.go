// Package health keeps track of whether a cluster answers.
package health

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// probePath costs the server nothing, and any answer to it shows that the server is there.
	probePath = "/version"
	// probeTimeout is longer than a dial, a handshake or an exec plugin may take, which have more to say when they fail.
	probeTimeout = cluster.DefaultExecTimeout + 5*time.Second
	// probeInterval is for a cluster that nothing else has complained of.
	probeInterval = 30 * time.Second
	// probeSpacing keeps a failing aggregated API from having the cluster probed at every request.
	probeSpacing = 500 * time.Millisecond
)

// Monitor probes one cluster.
type Monitor struct {
	faults  *diagnosis.Latch
	cluster *cluster.Cluster
	tuning  settings.Streams
	state   atomic.Pointer[status.ClusterState]
	doubted chan struct{}

	// startingUntil is when refusals are believed again, whatever /readyz says. It is nil if they are now.
	startingUntil atomic.Pointer[time.Time]
	readiness     singleflight.Group
}

// NewMonitor starts nothing.
func NewMonitor(c *cluster.Cluster, tuning settings.Streams, faults *diagnosis.Latch) *Monitor {
	m := &Monitor{faults: faults, cluster: c, tuning: tuning, doubted: make(chan struct{}, 1)}
	m.state.Store(new(status.ClusterLoading))
	return m
}

// State is the outcome of the last probe.
func (m *Monitor) State() status.ClusterState { return *m.state.Load() }

// Run probes until ctx ends. It calls reachable when the cluster goes, and when it comes back.
func (m *Monitor) Run(ctx context.Context, reachable func(bool)) {
	retry := backoff.Backoff{Max: m.tuning.MaxBackoff}
	for {
		state, err := m.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		wait := probeInterval
		if err == nil {
			m.faults.Heal()
			retry.Reset()
		} else {
			m.faults.Fail(m.explain(err))
			wait = retry.Next(err)
		}
		wasDown, down := m.State() == status.ClusterDown, state == status.ClusterDown
		m.noteOutage(wasDown, down)
		if wasDown != down {
			reachable(!down)
		}
		m.state.Store(&state)

		due := time.After(wait)
		backoff.Sleep(ctx, min(wait, probeSpacing))
		select {
		case <-due:
		case <-m.doubted:
		case <-ctx.Done():
		}
	}
}

func (m *Monitor) explain(err error) *diagnosis.Fault {
	return diagnosis.Of(diagnosis.Attempt{Cluster: m.cluster.Name(), Identity: m.cluster.Identity(), Verb: "get", Path: probePath}, err)
}

func (m *Monitor) probe(ctx context.Context) (status.ClusterState, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := m.cluster.AsProxy().RoundTrip(kubeclient.NewGet(ctx, probePath, nil, "application/json"))
	if err != nil {
		if kind := m.explain(err).Kind; kind == diagnosis.ExecPlugin || kind == diagnosis.Credential {
			return status.ClusterDegraded, err // consumers with tokens of their own are still served
		}
		return status.ClusterDown, err
	}
	if response.StatusCode < http.StatusBadRequest {
		_, _ = io.CopyN(io.Discard, response.Body, 1<<16) // so that HTTP/1.1 can use the connection again
		return status.ClusterReady, response.Body.Close()
	}
	err = diagnosis.FromResponse(response)
	switch code := response.StatusCode; {
	case code > http.StatusNotImplemented:
		return status.ClusterDown, err
	case code == http.StatusUnauthorized && m.cluster.HasCredential(), code == http.StatusTooManyRequests, m.explain(err).Kind == diagnosis.Impersonation:
		return status.ClusterDegraded, err
	default:
		return status.ClusterReady, nil
	}
}

// Observe returns a transport whose failures have the cluster probed at once.
func (m *Monitor) Observe(next http.RoundTripper) http.RoundTripper {
	return observed{m, next, next == m.cluster.AsProxy()}
}

type observed struct {
	monitor *Monitor
	next    http.RoundTripper
	own     bool
}

func (o observed) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	var news bool
	switch {
	case err != nil:
		news = !errors.Is(context.Cause(request.Context()), context.Canceled)
	case response.StatusCode > http.StatusNotImplemented, o.own && response.StatusCode == http.StatusUnauthorized:
		news = true
	}
	// While the cluster is down it is an answer that is news.
	if news != (o.monitor.State() == status.ClusterDown) {
		select {
		case o.monitor.doubted <- struct{}{}:
		default:
		}
	}
	return response, err
}

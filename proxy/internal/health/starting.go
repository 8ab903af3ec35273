package health

import (
	"context"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
)

const (
	readinessPath = "/readyz"
	// readinessTimeout is short, because requests wait for it during an outage.
	readinessTimeout = time.Second
)

var errStarting = &diagnosis.Problem{
	Kind:  diagnosis.Other,
	Cause: "the cluster refused this while it is not yet ready after an outage, when it may refuse what it will allow",
	Cure:  "Try again.",
}

// noteOutage opens the time in which the server may be starting: from the outage until a while after its end.
func (m *Monitor) noteOutage(wasDown, down bool) {
	switch open := m.startingUntil.Load(); {
	case down:
		m.startingUntil.Store(&time.Time{})
	case wasDown && open != nil:
		m.startingUntil.CompareAndSwap(open, new(time.Now().Add(m.tuning.NotFoundTimeout)))
	}
}

// Starting returns an error if the server may be starting, and so answer 401, 403 or 404 for what it will
// allow in a moment. Call it before sending a request: a server that is ready afterwards may not have been.
func (m *Monitor) Starting(ctx context.Context) error {
	until := m.startingUntil.Load()
	if until == nil {
		return nil
	}
	if (until.IsZero() || time.Now().Before(*until)) && !m.isReady(ctx) {
		return errStarting
	}
	m.startingUntil.CompareAndSwap(until, nil)
	return nil
}

func (m *Monitor) isReady(ctx context.Context) bool {
	ready, _, _ := m.readiness.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readinessTimeout)
		defer cancel()
		response, err := m.cluster.AsProxy().RoundTrip(kubeclient.NewGet(ctx, readinessPath, nil, "*/*"))
		if err != nil {
			return false, nil
		}
		_ = response.Body.Close()
		return response.StatusCode == http.StatusOK || response.StatusCode == http.StatusNotFound, nil
	})
	return ready.(bool)
}

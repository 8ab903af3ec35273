package doctor

import (
	"context"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/status"
)

// checkEachServer reports on the cluster's endpoints, whose checks the first request has started.
func (e *exam) checkEachServer(ctx context.Context, upstream *cluster.Cluster) {
	isUnchecked := func(endpoint status.Endpoint) bool { return endpoint.State == status.EndpointUnchecked }
	for slices.ContainsFunc(upstream.Endpoints(), isUnchecked) && ctx.Err() == nil {
		backoff.Sleep(ctx, 20*time.Millisecond)
	}
	for _, endpoint := range upstream.Endpoints() {
		switch {
		case endpoint.Error != nil:
			e.fault("endpoint", endpoint.Error)
		case isUnchecked(endpoint):
			e.note("endpoint", "There was no time to check "+endpoint.URL+".")
		default:
			e.ok("endpoint", endpoint.URL+" is ready.")
		}
	}
}

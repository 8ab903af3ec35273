package server

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// upgradesPoll is as often as Shutdown looks at its own connections.
const upgradesPoll = 50 * time.Millisecond

// goUnready fails /readyz, and goes on serving until load balancers have noticed.
func (s *server) goUnready() {
	s.draining.Store(true)
	s.Log.Info().Stringer("delay", s.Options.ShutdownDelay).Stringer("grace", s.Options.ShutdownGracePeriod).
		Msg("draining; a second signal exits at once")
	time.Sleep(s.Options.ShutdownDelay)
}

// drain takes no new connections, lets requests finish, and ends watches over half
// of the grace period, so that they don't all arrive at the other replicas at once.
func (s *server) drain(ctx context.Context, api *http.Server) {
	grace := s.Options.ShutdownGracePeriod
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	// A consumer whose watch ends must not be able to come back here.
	closed := make(chan struct{})
	api.RegisterOnShutdown(func() { close(closed) })
	var watches sync.WaitGroup
	watches.Go(func() {
		<-closed
		s.proxy.Drain(ctx, grace/2)
	})
	err := api.Shutdown(ctx)
	watches.Wait()
	// Shutdown doesn't wait for a connection that has left HTTP.
	if open := s.upgrades.Load(); err == nil && open > 0 {
		s.Log.Info().Int64("open", open).Msg("waiting for execs and port-forwards")
		err = wait.PollUntilContextCancel(ctx, upgradesPoll, true, func(context.Context) (bool, error) {
			return s.upgrades.Load() == 0, nil
		})
	}
	if err != nil {
		s.Log.Warn().Msg("the grace period is over; cutting the requests that are still open")
	}
	s.Log.Info().Msg("stopped")
}

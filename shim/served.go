package shim

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/watchproxy/watchproxy/internal/grace"
)

var errMayBeStarting = errors.New(
	"the cluster has served it before and now answers 404, as a server that is starting does")

// servedEndpoints are the endpoints that the cluster has served. A 404 for one of them counts only after
// a grace period, since a server that is starting answers so too.
type servedEndpoints struct {
	period time.Duration

	mu     sync.Mutex
	timers *simplelru.LRU[place, grace.Timer]
}

func newServedEndpoints(period time.Duration) *servedEndpoints {
	timers, _ := simplelru.NewLRU[place, grace.Timer](maxPlaces, nil) // fails only without a size
	return &servedEndpoints{period: period, timers: timers}
}

func (s *servedEndpoints) note(at place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timers.Add(at, grace.Timer{Period: s.period})
}

func (s *servedEndpoints) has(at place) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timers.Contains(at)
}

// notFound takes note of a 404, and returns errMayBeStarting if it is too early for it to count.
func (s *servedEndpoints) notFound(at place) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	timer, seen := s.timers.Get(at)
	if !seen {
		return nil
	}
	timer.Start()
	s.timers.Add(at, timer)
	if timer.Running() {
		return errMayBeStarting
	}
	return nil
}

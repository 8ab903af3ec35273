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

// sightings are the endpoints that the cluster has served. A 404 for one of them is believed only after
// a grace period, since a server that is starting answers so too.
type sightings struct {
	period time.Duration

	mu     sync.Mutex
	timers *simplelru.LRU[place, grace.Timer]
}

func newSightings(period time.Duration) *sightings {
	timers, _ := simplelru.NewLRU[place, grace.Timer](maxPlaces, nil) // fails only without a size
	return &sightings{period: period, timers: timers}
}

func (s *sightings) served(at place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timers.Add(at, grace.Timer{Period: s.period})
}

func (s *sightings) wasServed(at place) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timers.Contains(at)
}

// notFound takes note of a 404, and returns errMayBeStarting if it is too early to believe it.
func (s *sightings) notFound(at place) error {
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

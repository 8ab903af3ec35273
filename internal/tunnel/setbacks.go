package tunnel

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// A client with a Secret's former content is soon gone, and the next should be served. One that stays pays with
	// a failed connection each time that the pause ends, so the pause grows fast.
	firstPause, pauseFactor, maxPause = 10 * time.Second, 8, 24 * time.Hour
	maxSetbacks                       = 4096
)

// setbacks remembers the clients that could not be served, so that their next tunnels are relayed. A client is known
// by its host and by what it asks for. An edit to a Secret of that address starts afresh.
type setbacks struct {
	mu       sync.Mutex
	byTarget *simplelru.LRU[target, setback]
}

type setback struct {
	versions string
	pause    time.Duration
	until    time.Time
}

func (s setback) holds(versions string) bool {
	return s.versions == versions && time.Now().Before(s.until)
}

func newSetbacks() *setbacks {
	byTarget, _ := simplelru.NewLRU[target, setback](maxSetbacks, nil) // it fails only for no size
	return &setbacks{byTarget: byTarget}
}

func (s *setbacks) add(to target, versions string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, _ := s.byTarget.Get(to)
	if last.holds(versions) {
		return // one of a burst
	}
	pause := firstPause
	if last.versions == versions && time.Since(last.until) < maxPause {
		pause = min(last.pause*pauseFactor, maxPause)
	}
	s.byTarget.Add(to, setback{versions, pause, time.Now().Add(pause)})
}

func (s *setbacks) hold(to target, versions string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, _ := s.byTarget.Get(to)
	return last.holds(versions)
}

// holdFor reports whether one holds for any client of an address.
func (s *setbacks) holdFor(address string, table *Table) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, to := range s.byTarget.Keys() {
		if last, _ := s.byTarget.Peek(to); to.address == address && last.holds(table.versions(address)) {
			return true
		}
	}
	return false
}

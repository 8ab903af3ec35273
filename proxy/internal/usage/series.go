package usage

import (
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/status"
)

const steps = int(time.Minute / metrics.MinuteStep)

// series remembers what a rising total was at each step of the last minute, so that counting needs no clock.
type series struct{ past [steps]uint64 }

// slide begins a new step.
func (s *series) slide(total uint64) {
	copy(s.past[:], s.past[1:])
	s.past[steps-1] = total
}

func (s *series) absorb(other *series) {
	for step, total := range other.past {
		s.past[step] += total
	}
}

func (s *series) count(total uint64) status.Count {
	return status.Count{Minute: total - s.past[0], Total: total}
}

// tallies has a count for each key that is in use. It is short, since the keys are a closed set.
type tallies[K comparable] []tally[K]

type tally[K comparable] struct {
	key   K
	total uint64
	series
}

func (ts *tallies[K]) of(key K) *tally[K] {
	at := slices.IndexFunc(*ts, func(t tally[K]) bool { return t.key == key })
	if at < 0 {
		at, *ts = len(*ts), append(*ts, tally[K]{key: key})
	}
	return &(*ts)[at]
}

func (ts *tallies[K]) slide() {
	for i := range *ts {
		(*ts)[i].slide((*ts)[i].total)
	}
}

func (ts *tallies[K]) absorb(others tallies[K]) {
	for _, theirs := range others {
		ours := ts.of(theirs.key)
		ours.total += theirs.total
		ours.absorb(&theirs.series)
	}
}

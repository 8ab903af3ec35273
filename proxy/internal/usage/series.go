package usage

import (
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

func (s *series) count(total uint64) status.Count {
	return status.Count{Minute: total - s.past[0], Total: total}
}

func plus(a, b status.Count) status.Count {
	return status.Count{Minute: a.Minute + b.Minute, Total: a.Total + b.Total}
}

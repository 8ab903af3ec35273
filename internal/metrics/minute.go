package metrics

import "time"

const (
	// MinuteStep is how often a Minute slides: the soonest that its count can fall.
	MinuteStep = 5 * time.Second
	steps      = int64(time.Minute / MinuteStep)
)

// Minute counts over the last minute. It is a plain value, which its owner guards.
type Minute struct {
	counts [steps]int32
	step   int64
}

// Total returns the count.
func (m *Minute) Total(now time.Time) (total int) {
	step := now.UnixNano() / int64(MinuteStep)
	for passed := max(m.step, step-steps) + 1; passed <= step; passed++ {
		m.counts[passed%steps] = 0
	}
	m.step = step
	for _, count := range m.counts {
		total += int(count)
	}
	return total
}

// Add counts one more, and returns the new count.
func (m *Minute) Add(now time.Time) int {
	total := m.Total(now)
	m.counts[m.step%steps]++
	return total + 1
}

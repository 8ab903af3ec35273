package writeloop

import "time"

const (
	// RetryAfter is one step of the sliding minute: the soonest that a count can fall.
	RetryAfter = 5 * time.Second
	steps      = int64(time.Minute / RetryAfter)
)

// counter counts over the last minute.
type counter struct {
	counts     [steps]int32
	step       int64
	namespaces []string
}

func (c *counter) total(now time.Time) (total int) {
	step := now.UnixNano() / int64(RetryAfter)
	for passed := max(c.step, step-steps) + 1; passed <= step; passed++ {
		c.counts[passed%steps] = 0
	}
	c.step = step
	for _, count := range c.counts {
		total += int(count)
	}
	return total
}

func (c *counter) add(now time.Time) int {
	total := c.total(now)
	c.counts[c.step%steps]++
	return total + 1
}

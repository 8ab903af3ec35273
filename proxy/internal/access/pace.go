package access

import (
	"sync"
	"time"
)

const (
	// reviewPatience is how long a review may take before the real request is tried beside it.
	// A review is a create, so it passes through admission webhooks, which a read does not.
	reviewPatience = time.Second
	// busyPatience bounds that wait when the cluster is busy. It leaves the real request a part of maxRenewalLead.
	busyPatience = 3 * time.Second
	// paceMemory is how long one review's time says something about the next.
	paceMemory = 2 * time.Second
)

// pace is how long a cluster has lately taken to answer reviews. It tells a review that hangs
// from one that waits its turn in a burst, where a second request would only lengthen the queue.
type pace struct {
	mu      sync.Mutex
	slowest time.Duration
	at      time.Time
}

// note takes in a review that has just been answered.
func (p *pace) note(took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if took >= p.slowest || time.Since(p.at) > paceMemory {
		p.slowest, p.at = took, time.Now()
	}
}

// patience is how long a review may take, as things stand.
func (p *pace) patience() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.at) > paceMemory {
		return reviewPatience
	}
	return min(max(reviewPatience, 3*p.slowest), busyPatience)
}

// await returns a review's answer, unless it is overdue.
func (p *pace) await(reviewed <-chan answer) (a answer, inTime bool) {
	began := time.Now()
	for left := reviewPatience; left > 0; left = p.patience() - time.Since(began) {
		select {
		case a := <-reviewed:
			if a.verdict != Unknown {
				p.note(time.Since(began))
			}
			return a, true
		case <-time.After(left):
		}
	}
	return answer{verdict: Unknown}, false
}

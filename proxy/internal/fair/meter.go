package fair

import (
	"cmp"
	"slices"
	"sync"

	"github.com/watchproxy/watchproxy/status"
)

// meter counts one cluster's jobs, for the status and the metrics.
type meter struct {
	mu     sync.Mutex
	byWork map[status.Work]*tally
}

type tally struct {
	running int
	// waiting has a count for each user who is waiting.
	waiting     map[string]int
	refused     uint64
	lastRefused string
}

func newMeter() *meter { return &meter{byWork: map[status.Work]*tally{}} }

func (m *meter) update(work status.Work, change func(*tally)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byWork[work] == nil {
		m.byWork[work] = &tally{waiting: map[string]int{}}
	}
	change(m.byWork[work])
}

func (m *meter) addRunning(work status.Work, n int) {
	m.update(work, func(t *tally) { t.running += n })
}

func (m *meter) addWaiting(job Job, n int) {
	m.update(job.Work, func(t *tally) {
		t.waiting[job.User] += n
		if t.waiting[job.User] == 0 {
			delete(t.waiting, job.User)
		}
	})
}

func (m *meter) refuse(job Job) {
	m.update(job.Work, func(t *tally) { t.refused, t.lastRefused = t.refused+1, job.User })
}

func (m *meter) report() []status.Queue {
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := []status.Queue{}
	for work, t := range m.byWork {
		row := status.Queue{Work: work, Running: t.running, Refused: t.refused, LastRefusedUser: t.lastRefused}
		for user, count := range t.waiting {
			row.Waiting += count
			if most := t.waiting[row.BusiestUser]; count > most || count == most && user < row.BusiestUser {
				row.BusiestUser = user
			}
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b status.Queue) int { return cmp.Compare(a.Work, b.Work) })
	return rows
}

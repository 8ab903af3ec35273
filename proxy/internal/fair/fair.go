// Package fair has users take turns at costly work, so that one who asks for much delays only their own requests.
//
// A job runs when it has a seat. Until then it waits in its user's queue, and it is refused if that queue is full or
// the wait is too long. Work that the proxy does itself has seats that all clusters share, and there a name is
// one user whichever cluster gave it. Work that waits for a cluster has seats of that cluster's own, so a slow
// cluster holds up no other. Memory is shared among the same users.
package fair

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

const (
	// smallBytes is the size up to which an answer takes no turn. It is too small to be gzipped.
	smallBytes = 128 << 10
	// upstreamCost is what each request to the cluster counts as. They compete only with each other.
	upstreamCost = 1
	// maxWait is how long the API server lets a request with no timeout of its own wait in a queue.
	maxWait = 15 * time.Second
	// maxHold is how long a job keeps its seat. A consumer may read as slowly as it likes, and one resource may
	// hang upstream, and neither must stop other users' lists, or that user's other watches.
	maxHold = 2 * time.Second
)

// Job is one piece of costly work.
type Job struct {
	Work status.Work
	// Size is the bytes of a list or of initial state.
	Size int
	// User is the best name that is known. Renamed, which may be nil, gets a better one when that is found.
	User    string
	Renamed <-chan string
	// Timeout is the request's own, or zero. A job is refused in time for its consumer to hear of it.
	Timeout time.Duration
	// Queued, which may be nil, is called once if the job has to wait, so that it can let go of what it holds.
	Queued func()
}

// IsSmall reports whether the work is too slight to take a turn.
func IsSmall(work status.Work, size int) bool { return IsLocal(work) && size <= smallBytes }

// IsLocal reports whether the proxy does the work itself.
func IsLocal(work status.Work) bool {
	return work == status.WorkList || work == status.WorkInitialState
}

// Refusal is the error for a job that got no turn.
type Refusal struct{ message string }

func (r *Refusal) Error() string { return r.message }

func refusal(job Job, why string) *Refusal {
	return &Refusal{fmt.Sprintf("watchproxy is busy, and user %q got no turn for work of the kind %q: %s. "+
		"Send fewer large lists and new watches at once; `watchproxy status queues` shows who is waiting",
		job.User, job.Work, why)}
}

// Scheduler gives out the turns of one cluster's users. It is safe for concurrent use.
type Scheduler struct {
	local, upstream *Pool
	meter           *meter
}

// NewScheduler takes the pool that all clusters share.
func NewScheduler(shared *Pool) *Scheduler {
	return &Scheduler{local: shared, upstream: NewPool(), meter: newMeter()}
}

// Admit waits for the job's turn, and returns the function that ends it, which may be called more than once.
// The error is a *Refusal, or the cause for which ctx ended.
func (s *Scheduler) Admit(ctx context.Context, job Job) (release func(), err error) {
	pool, cost := s.upstream, int64(upstreamCost)
	if IsLocal(job.Work) {
		pool, cost = s.local, int64(job.Size)
	}
	patience := patienceFor(job.Timeout)
	timeUp := time.After(patience)

	for {
		t := pool.join(job.User, cost)
		if t == nil {
			s.meter.refuse(job)
			return nil, refusal(job, fmt.Sprintf("%d of that user's requests are waiting", maxWaiting))
		}
		var name string
		if !t.isSeated() {
			name, err = s.wait(ctx, job, t, timeUp, patience)
		}
		if name == "" && err == nil {
			return s.begin(job, pool, t), nil
		}
		pool.leave(t)
		if err != nil {
			return nil, err
		}
		job.User, job.Renamed, job.Queued = name, nil, nil
	}
}

// wait returns when the ticket is seated, or with an error, or with a new name for the job's user.
func (s *Scheduler) wait(
	ctx context.Context, job Job, t *ticket, timeUp <-chan time.Time, patience time.Duration,
) (name string, err error) {
	if job.Queued != nil {
		job.Queued()
	}
	s.meter.addWaiting(job, 1)
	defer s.meter.addWaiting(job, -1)
	for {
		select {
		case <-t.seated:
			return "", nil
		case name = <-job.Renamed:
			if name != job.User {
				return name, nil
			}
		case <-timeUp:
			s.meter.refuse(job)
			return "", refusal(job, fmt.Sprintf("it has waited for %s", patience))
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
}

// begin counts a job as running, and returns the function that ends its turn.
func (s *Scheduler) begin(job Job, pool *Pool, t *ticket) (release func()) {
	s.meter.addRunning(job.Work, 1)
	end := sync.OnceFunc(func() {
		s.meter.addRunning(job.Work, -1)
		pool.leave(t)
	})
	overdue := end
	if job.Work == status.WorkList {
		overdue = func() { pool.standAside(t) } // it still counts against its own user
	}
	timer := time.AfterFunc(maxHold, overdue)
	return func() {
		timer.Stop()
		end()
	}
}

// Report describes each kind of work that there has been.
func (s *Scheduler) Report() []status.Queue { return s.meter.report() }

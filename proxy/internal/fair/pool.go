package fair

import (
	"container/heap"
	"slices"
	"sync"
)

const (
	// sharedSeats is how many jobs may run at once for users who have one running already, and for one user.
	sharedSeats = 16
	// maxSeats includes those that are kept for users with nothing running, so that a user who fills the shared seats
	// and then reads nothing holds up nobody else.
	maxSeats = 48
	// maxWaiting is the length of one user's queue.
	maxWaiting = 500
)

// Pool is a number of seats, and a queue for each user who waits for one. It is safe for concurrent use.
//
// A free seat goes to a user with nothing running, if there is one. Among equals it goes to the one whose jobs
// have cost least, counted from when that user began to compete: this is start-time fair queuing.
type Pool struct {
	mu    sync.Mutex
	taken int
	flows map[string]*flow
	// next holds the flows that have jobs waiting.
	next flowHeap
	// clock is the highest that a flow's spent has been as it got a seat. A flow earns nothing by being idle.
	clock    int64
	arrivals uint64
}

// NewPool returns a pool whose seats are all free.
func NewPool() *Pool { return &Pool{flows: map[string]*flow{}} }

// flow is one user's jobs. It exists only while there are some.
type flow struct {
	user    string
	running int
	waiting []*ticket
	spent   int64
	// index is its place in Pool.next.
	index int
}

func (f *flow) isFull() bool { return f.running >= sharedSeats }

// ticket is one job's claim to a seat.
type ticket struct {
	flow    *flow
	cost    int64
	arrival uint64
	// seated is closed when the job may begin.
	seated chan struct{}
	// hasSeat is set from then until the job ends or stands aside. The pool's lock guards it.
	hasSeat bool
}

func (t *ticket) isSeated() bool {
	select {
	case <-t.seated:
		return true
	default:
		return false
	}
}

// join puts a job in its user's queue, and seats it at once if it can. It returns nil if that queue is full.
func (p *Pool) join(user string, cost int64) *ticket {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.flows[user]
	if f == nil {
		f = &flow{user: user}
		p.flows[user] = f
	}
	if len(f.waiting) >= maxWaiting {
		return nil
	}
	p.arrivals++
	t := &ticket{flow: f, cost: cost, arrival: p.arrivals, seated: make(chan struct{})}
	f.waiting = append(f.waiting, t)
	if len(f.waiting) == 1 {
		f.spent = max(f.spent, p.clock)
		heap.Push(&p.next, f)
	}
	p.dispatchLocked()
	return t
}

// leave gives up a ticket's seat, or its place in the queue. Call it once.
func (p *Pool) leave(t *ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := t.flow
	wasWaiting := len(f.waiting) > 0
	if t.isSeated() {
		p.freeSeatLocked(t)
		f.running--
	} else {
		f.waiting = slices.DeleteFunc(f.waiting, func(other *ticket) bool { return other == t })
	}
	if wasWaiting {
		p.reorderLocked(f)
	}
	if f.running == 0 && len(f.waiting) == 0 {
		delete(p.flows, f.user)
	}
	p.dispatchLocked()
}

// standAside gives up the seat of a job that goes on running.
func (p *Pool) standAside(t *ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freeSeatLocked(t)
	p.dispatchLocked()
}

func (p *Pool) freeSeatLocked(t *ticket) {
	if t.hasSeat {
		t.hasSeat = false
		p.taken--
	}
}

func (p *Pool) dispatchLocked() {
	for len(p.next) > 0 {
		f, seats := p.next[0], sharedSeats
		if f.running == 0 {
			seats = maxSeats
		}
		if p.taken >= seats || f.isFull() {
			return
		}
		t := f.waiting[0]
		f.waiting = f.waiting[1:]
		t.hasSeat = true
		p.taken++
		f.running++
		p.clock = max(p.clock, f.spent)
		f.spent += t.cost
		p.reorderLocked(f)
		close(t.seated)
	}
}

// reorderLocked follows a change to a flow that is in next.
func (p *Pool) reorderLocked(f *flow) {
	if len(f.waiting) == 0 {
		heap.Remove(&p.next, f.index)
	} else {
		heap.Fix(&p.next, f.index)
	}
}

// flowHeap is a heap.Interface, with the flow whose turn is next on top.
type flowHeap []*flow

func (h flowHeap) Len() int { return len(h) }

func (h flowHeap) Less(i, j int) bool {
	a, b := h[i], h[j]
	switch {
	case (a.running == 0) != (b.running == 0):
		return a.running == 0
	case a.isFull() != b.isFull():
		return b.isFull()
	case a.spent != b.spent:
		return a.spent < b.spent
	default:
		return a.waiting[0].arrival < b.waiting[0].arrival
	}
}

func (h flowHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *flowHeap) Push(item any) {
	f := item.(*flow)
	f.index, *h = len(*h), append(*h, f)
}

func (h *flowHeap) Pop() any {
	last := len(*h) - 1
	f := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return f
}

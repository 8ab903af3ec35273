package multicluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// defaultTimeout is how long the members that have answered wait for the others.
	defaultTimeout = 10 * time.Second
	// briefTimeout is for discovery, of which a client reads several documents before it does anything else.
	briefTimeout = 5 * time.Second
	// downTimeout is for a member that is known to be down, and oldTimeout for one whose cache may still answer:
	// that first waits a second for an access check.
	downTimeout, oldTimeout = time.Second, 3 * time.Second
	// maxTimeout is the API server's own limit on a request.
	maxTimeout = time.Minute
	// waitParts says how much of its time a member may lose to waits for memory, and still be blamed if it is late.
	waitParts = 10
)

// timeoutFor leaves a quarter of a consumer's timeout, if it has one, for sending the answer.
func timeoutFor(timeout time.Duration) time.Duration {
	if timeout == 0 {
		return defaultTimeout
	}
	return min(timeout/4*3, maxTimeout)
}

// fan makes one consumer's requests to the members. It owns their goroutines, and the memory of their answers.
type fan struct {
	members []Member
	ctx     context.Context
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
	// memory is for documents. Each list has a hold of its own, since a watch frees those one by one.
	memory   *fair.Hold
	newHold  func(context.Context) *fair.Hold
	panicked func(cluster string, cause any)
	// acceptsOld is set for a read at version 0.
	acceptsOld bool
}

func (s *Server) newFan(ctx context.Context, members []Member) *fan {
	f := &fan{members: members, memory: s.opts.Memory(ctx), newHold: s.opts.Memory, panicked: s.opts.Panicked}
	f.ctx, f.cancel = context.WithCancel(ctx)
	return f
}

func (f *fan) close() {
	f.cancel()
	f.tasks.Wait()
	f.memory.Close()
}

// ask is a question to one member. The header is that of the member's answer.
type ask[T any] func(context.Context, Member) (T, http.Header, error)

// gather asks all members at once, and gives up on those that take too long. The context of one that has
// answered lasts until its reply is released, or the fan is closed.
func gather[T any](f *fan, timeout time.Duration, question ask[T]) replies[T] {
	all := make(replies[T], len(f.members))
	var asking sync.WaitGroup
	for i, m := range f.members {
		asking.Go(func() { all[i] = askOne(f, m, timeout, question) })
	}
	asking.Wait()
	return all
}

func askOne[T any](f *fan, m Member, timeout time.Duration, question ask[T]) (r reply[T]) {
	isDown, waited := m.State() == status.ClusterDown, f.memory.Waited()
	if isDown && f.acceptsOld {
		timeout = min(timeout, oldTimeout)
	} else if isDown {
		timeout = min(timeout, downTimeout)
	}
	ctx, cancel := context.WithCancelCause(f.ctx)
	timer := time.AfterFunc(timeout, func() {
		if !isDown && f.memory.Waited()-waited > timeout/waitParts {
			cancel(f.memory.Refusal())
		} else {
			cancel(fmt.Errorf("it did not answer within %s", timeout))
		}
	})
	defer timer.Stop()
	r.Member, r.release = m, func() { cancel(nil) }
	defer f.contain(m, &r.err)
	r.value, r.header, r.err = question(ctx, m)
	if r.err != nil && ctx.Err() != nil && !isBusy(r.err) {
		r.err = context.Cause(ctx)
	}
	return r
}

// contain must be deferred. It makes a panic over one member's answer that member's failure.
func (f *fan) contain(m Member, err *error) {
	if cause := recover(); cause != nil {
		f.panicked(m.Name, cause)
		*err = errors.New("watchproxy failed on its answer; its log has the details")
	}
}

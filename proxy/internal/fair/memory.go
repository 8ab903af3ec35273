package fair

import (
	"context"
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
)

const (
	// StallTime is how long a consumer may keep a request waiting before that counts against it, if memory is short.
	StallTime = 2 * time.Second
	// unlimited stands in for a limit that is not known.
	unlimited = 1 << 40
	// maxWork and maxSpare are all that a proxy of any size has use for.
	maxWork, maxSpare = 256 << 20, 512 << 20
)

// Memory is all that requests and connections hold.
type Memory struct {
	// Open is what a request or a connection holds for as long as it is open. Who finds no room is refused.
	Open *budget.Shares
	// Work is for large bodies, lists and events while they pass. Who finds no room waits.
	Work *budget.Shares
	// Lists is for those that are held whole: for the fleet, for a view, or to drop their managedFields. It is half
	// of the cache, where they would otherwise be. A request has a Quota of it, of a quarter of the cache at most.
	Lists *budget.Shares
	// Brief and Lasting are for larger buffers than are needed. Who finds no room is served more slowly.
	// They are apart so that watches and connections, which keep theirs, can't take those of lists.
	Brief, Lasting *budget.Pool
}

// NewMemory divides a size, of which zero is no limit.
func NewMemory(size int64, cache *budget.Budget) *Memory {
	if size == 0 {
		size = unlimited
	}
	work, spare := min(size/6, maxWork), min(size/12, maxSpare)
	return &Memory{
		Open: cache.NewLastingShares(size - work - 2*spare), Work: budget.NewShares(work, StallTime),
		Lists: cache.NewListShares(cache.MaxBytes()/2, StallTime),
		Brief: budget.NewPool(spare), Lasting: budget.NewPool(spare),
	}
}

// NoMemory is the refusal for a user who holds their share.
func NoMemory(user budget.User) *Refusal {
	who := fmt.Sprintf("user %q", user.Name)
	if user.Unproven {
		who = "this credential"
	}
	return &Refusal{"watchproxy's memory for requests is full, and " + who + " has its share of it. " +
		"Keep fewer requests and connections open, and read their answers; or raise the proxy's memory limit"}
}

// WithPatience ends a wait in time for the consumer to hear of it. The timeout is the request's own, or zero.
func WithPatience(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, patienceFor(timeout))
}

func patienceFor(timeout time.Duration) time.Duration {
	if timeout > 0 {
		return min(maxWait, timeout/2)
	}
	return maxWait
}

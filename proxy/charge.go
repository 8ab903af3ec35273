package proxy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
	"github.com/watchproxy/watchproxy/proxy/internal/forward"
)

// What a request is charged. `make soak ARGS='-only sizing'` measures the first.
const (
	// requestBytes is a handler's stack and state, and the server's for it.
	requestBytes = 25 << 10
	// headerCopies are the text as it came, as it was parsed, and as it goes upstream. A field costs fieldBytes more.
	headerCopies, fieldBytes = 2, 64
	// upgradeBytes is the goroutines of a connection that the server has given up, and a message.
	upgradeBytes = 32 << 10
	// smallBodyBytes is the most of a body that arrives unasked, and the size up to which a write never waits.
	smallBodyBytes = 64 << 10
	// listBytes is a list's buffer, a run of its objects, and that run gzipped.
	listBytes = 768 << 10
	// smallListBytes is the size up to which a list can do without all that.
	smallListBytes = 128 << 10
	// batchBytes is a watch's buffer for one write. A batch up to smallBatchBytes fits in the server's, and can't block.
	batchBytes, smallBatchBytes = 128 << 10, 3 << 10
)

// charge is the memory that a request holds, on its user's account. It is a fair.Request.
type charge struct {
	x *exchange
	// conn is nil unless the server was configured, and for a request of the fleet's to one cluster.
	conn *connection
	// maySendMore is set for a write, an upgrade and whatever else has a body.
	maySendMore bool
	// whole is the request to the fleet that this one is a part of, or nil.
	whole *exchange
	// open is nil for a request that is refused first.
	open *budget.Part
	user atomic.Pointer[budget.User]
	// lists and work are nil until they are needed.
	lists, work atomic.Pointer[fair.Quota]

	// isWatch is set once the request is known to be one, and isWrite while its outcome is awaited.
	isWatch, isWrite atomic.Bool
	// uploadBegan is set while the body is being read ahead, and isStreamed if the transport reads it.
	isStreamed  atomic.Bool
	uploadBegan atomic.Pointer[time.Time]
	// progress changes whenever the consumer has been sent what had been read for it.
	progress atomic.Uint32
	// turn guards hasTurn, which is set once a part of a request to the fleet has taken a turn for them all.
	turn    sync.Mutex
	hasTurn bool
}

func (c *charge) begin(x *exchange) {
	in := x.in
	c.x, c.maySendMore = x, in.Method != http.MethodGet || in.ContentLength != 0 || in.Header.Get("Upgrade") != ""
	if c.whole, _ = in.Context().Value(exchangeKey{}).(*exchange); c.whole == nil {
		c.conn = connectionOf(in.Context())
	}
	if c.conn != nil {
		c.conn.begin(c.maySendMore)
	}
}

func (c *charge) close() {
	if c.open != nil {
		c.open.Close()
	}
	c.lists.Load().Close()
	c.work.Load().Close()
	if c.conn != nil {
		c.conn.end(c.maySendMore)
	}
}

// take charges an identified request for what it holds from the start, before its query is parsed.
// It reports false once it has refused the request.
func (c *charge) take(lane string) bool {
	x := c.x
	user := budget.User{Lane: lane}
	var isVouched bool
	if user.Name, isVouched = x.backend.names.Vouched(x.consumer); !isVouched {
		user.Name, user.Unproven = x.consumer.Key, true
	}
	c.setUser(user)
	return c.takeAs(user)
}

// takeForFleet is take for a request to the fleet, whose user is not known until a cluster has named it.
func (c *charge) takeForFleet() bool { return c.takeAs(c.User()) }

func (c *charge) takeAs(user budget.User) bool {
	x := c.x
	c.open = x.common.memory.Open.NewPart(user, c)
	if c.open.Take(costOf(x.in)) {
		return true
	}
	if c.conn != nil && c.conn.requests.Load() == 1 {
		x.w.Header().Set("Connection", "close")
	}
	x.refuseBusy(fair.NoMemory(user))
	return false
}

// laneOf sets apart what must get through however much else its user holds: a leader that can't renew or follow
// its Lease stops working, and a controller that can't write stops too.
func laneOf(r *request) string {
	if strings.Contains(r.path, "/"+coordinationv1.GroupName+"/") {
		if target, _ := apipath.Parse(r.path); target.Group == coordinationv1.GroupName {
			return "leases"
		}
	}
	if r.isWrite() && r.ContentLength <= smallBodyBytes && r.Header.Get("Upgrade") == "" {
		return "small writes"
	}
	return ""
}

func costOf(r *http.Request) int64 {
	text := len(r.URL.Path) + len(r.URL.RawQuery) + fieldBytes*strings.Count(r.URL.RawQuery, "&")
	for name, values := range r.Header {
		for _, value := range values {
			text += len(name) + len(value) + fieldBytes
		}
	}
	cost := int64(requestBytes + headerCopies*text)
	if strings.Contains(r.URL.RawQuery, "Selector=") {
		cost += int64(query.BytesPerByte * len(r.URL.RawQuery))
	}
	if r.Header.Get("Upgrade") != "" {
		cost += upgradeBytes
	}
	if r.ContentLength < 0 {
		return cost + 2*smallBodyBytes
	}
	return cost + 2*min(r.ContentLength, smallBodyBytes) // the server's copy, and ours or the transport's
}

func (c *charge) setUser(user budget.User) {
	c.user.Store(&user)
	c.conn.belongTo(user)
	if c.whole != nil && (!user.Unproven || c.whole.charge.user.Load() == nil) {
		c.whole.charge.setUser(user)
		c.whole.charge.open.Move(user)
	}
}

// prove moves the request to its user, once the cluster has accepted its credential.
func (c *charge) prove() {
	user, x := c.user.Load(), c.x
	if c.open == nil || x.backend == nil || !user.Unproven {
		return
	}
	x.backend.names.Resolve(x.consumer, x.collection.Prefix, func(name string) {
		proven := budget.User{Name: name, Lane: user.Lane}
		c.setUser(proven)
		c.open.Move(proven)
	})
}

// proveIfAccepted is for a request that has no answer yet.
func (c *charge) proveIfAccepted() {
	if c.open != nil && c.x.backend != nil && c.x.backend.access.HasAccepted(c.x.consumer) {
		c.prove()
	}
}

func (c *charge) User() budget.User {
	if user := c.user.Load(); user != nil {
		return *user
	}
	return budget.User{Name: c.x.in.RemoteAddr, Lane: "fleet", Unproven: true}
}

// noteWrite keeps the request and its connection from being ended, until done is called.
func (c *charge) noteWrite() (done func()) {
	c.isWrite.Store(true)
	if c.conn != nil {
		c.conn.writes.Add(1)
	}
	return sync.OnceFunc(func() {
		c.isWrite.Store(false)
		if c.conn != nil {
			c.conn.writes.Add(-1)
		}
	})
}

func (c *charge) MayEnd() bool { return !c.isWrite.Load() }

func (c *charge) IsStalled() bool {
	if c.whole != nil {
		return c.whole.charge.IsStalled()
	}
	began := c.uploadBegan.Load()
	return c.x.w.BlockedFor() >= fair.StallTime || began != nil && time.Since(*began) >= fair.StallTime
}

func (c *charge) End() {
	if c.whole != nil {
		c.whole.charge.End()
		return
	}
	_ = c.giveUp()
	if c.x.w.Interrupt(); c.uploadBegan.Load() != nil || c.isStreamed.Load() {
		c.x.w.InterruptBody()
	}
}

// giveUp ends the request for want of memory. A watch ends cleanly, so that its consumer resumes and doesn't list.
func (c *charge) giveUp() (cause error) {
	cause = fair.NoMemory(c.User())
	if c.isWatch.Load() {
		cause = fmt.Errorf("%w: %w", cause, forward.ErrEnd)
	}
	c.x.end(cause)
	return cause
}

// hold takes memory for a piece of work, from what is spare or else in the user's turn. The error is a *fair.Refusal.
func (c *charge) hold(size int64) (release func(), err error) {
	x := c.x
	if spare := x.common.memory.Brief.NewHold(); spare.Take(size) {
		return spare.Close, nil
	}
	ctx, cancel := fair.WithPatience(x.ctx, timeoutOf(c.x.in))
	defer cancel()
	hold := c.holdWork()
	if err := hold.Await(ctx, size); err != nil {
		return nil, err
	}
	return hold.Close, nil
}

func (c *charge) holdWork() *fair.Hold {
	if c.work.Load() == nil {
		c.work.CompareAndSwap(nil, c.x.common.memory.NewWorkQuota(c))
	}
	return c.work.Load().NewHold()
}

// holdLists returns a hold on the quota of the request that a context belongs to. The fleet's parts share one.
func holdLists(ctx context.Context) *fair.Hold {
	c := &ctx.Value(exchangeKey{}).(*exchange).outermost().charge
	if c.lists.Load() == nil {
		c.lists.CompareAndSwap(nil, c.x.common.memory.NewListQuota(c, timeoutOf(c.x.in)))
	}
	return c.lists.Load().NewHold()
}

// holdForPage takes the memory for writing a page, until the request ends. It reports false once it has refused that.
func (r *request) holdForPage(page *read.Page) bool {
	size := int64(listBytes)
	switch {
	case r.read.Name != "":
		if size = 2 * int64(page.Size()); size <= smallBodyBytes {
			return true
		}
	case page.More == nil && page.Size() <= smallListBytes:
		spare := r.common.memory.Brief.NewHold()
		page.Unbuffered = !spare.Take(listBytes / 2)
		r.atClose(spare.Close)
		return true
	}
	r.charge.proveIfAccepted()
	release, err := r.charge.hold(size)
	if err != nil {
		r.refuseIfBusy(err)
		return false
	}
	r.atClose(release)
	return true
}

// refuseIfBusy answers 429 and reports true if a request got no turn or no memory, or was ended for that.
func (x *exchange) refuseIfBusy(err error) bool {
	busy, isBusy := errors.AsType[*fair.Refusal](errors.Join(err, context.Cause(x.ctx)))
	if isBusy {
		x.refuseBusy(busy)
	}
	return isBusy
}

func (x *exchange) refuseBusy(busy *fair.Refusal) {
	seconds := 1 + rand.N(limitRetryAfter) // those who are refused together must not come back together
	x.w.Refuse(source.OverLimit, apierrors.NewTooManyRequests(busy.Error(), seconds))
}

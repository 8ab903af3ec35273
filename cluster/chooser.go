package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// checkInterval is for the endpoint in use, and for the others while that one is not ready.
	// With it a sick endpoint is left within 3 s.
	checkInterval = 2 * time.Second
	// Other checks only keep the status true: an endpoint is always checked just before it is chosen.
	standbyInterval = time.Minute
	faultyInterval  = 15 * time.Second
	// checkSpacing keeps a burst of failed requests from becoming a burst of checks.
	checkSpacing = 200 * time.Millisecond
)

// choice is the time for which one endpoint is in use.
type choice struct {
	*candidate
	// since is zero for the first endpoint that is used.
	since time.Time
	// left ends when requests go elsewhere.
	left  context.Context
	leave context.CancelFunc
	// refusal is set if the endpoint must get no request, and no other can take them.
	refusal error
}

// chooser decides which of a cluster's endpoints gets the requests. It begins with the first one that is ready,
// and stays with an endpoint until a fresh check finds another fitter. Each endpoint is checked by a goroutine
// of its own, from the first request on, so one that hangs holds up no other.
type chooser struct {
	clusterName string
	candidates  []*candidate
	life        *lifetime
	log         zerolog.Logger
	start       sync.Once
	// settled is closed once an endpoint is ready, or all have been checked.
	settled chan struct{}
	current atomic.Pointer[choice]

	mu        sync.Mutex
	isSettled bool
	// losses counts the times that the endpoint in use got worse. Each calls for a new check of the others.
	losses int
	// uid is the cluster's, as the endpoint uidFrom gave it. It is empty while the proxy can't read it.
	uid, uidFrom string
}

func newChooser(c *Cluster, endpoints []endpoint) *chooser {
	ch := &chooser{clusterName: c.name, life: c.life, log: c.options.Log, settled: make(chan struct{})}
	for _, e := range endpoints {
		one := &candidate{
			url: e.url.String(), host: e.url.Host, credentials: c.credentials,
			wake: make(chan struct{}, 1), checked: make(chan struct{}),
		}
		one.asProxy, one.noCredential = c.transportsTo(&e)
		one.faults = diagnosis.NewLatch(ch.log.With().Str("endpoint", one.url).Logger())
		ch.candidates = append(ch.candidates, one)
	}
	ch.useLocked(ch.candidates[0], nil)
	return ch
}

// choose returns the endpoint for a request.
func (ch *chooser) choose(ctx context.Context) (*choice, error) {
	ch.start.Do(ch.startChecks)
	select {
	case <-ch.settled:
		chosen := ch.current.Load()
		return chosen, chosen.refusal
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-ch.life.Context().Done():
		return nil, errClosed
	}
}

// startChecks makes the first checks in the order of the list, so that no race decides which cluster is meant.
func (ch *chooser) startChecks() {
	_ = ch.life.start(func(ctx context.Context) { // choose notices a cluster that is closed
		for _, c := range ch.candidates {
			wait := ch.check(ctx, c)
			_ = ch.life.start(func(ctx context.Context) { ch.keepChecking(ctx, c, wait) })
		}
	})
}

func (ch *chooser) keepChecking(ctx context.Context, c *candidate, wait time.Duration) {
	for backoff.Sleep(ctx, checkSpacing) {
		select {
		case <-time.After(wait - checkSpacing):
		case <-c.wake:
		case <-ctx.Done():
			return
		}
		wait = ch.check(ctx, c)
	}
}

// check checks an endpoint, acts on what it finds, and returns the wait until the next check.
func (ch *chooser) check(ctx context.Context, c *candidate) time.Duration {
	ch.mu.Lock()
	d, losses := ch.depthLocked(c), ch.losses
	ch.mu.Unlock()
	found := c.check(ctx, d)
	if ctx.Err() != nil {
		return 0
	}

	ch.mu.Lock()
	defer ch.mu.Unlock()
	before := c.last.rank
	c.losses = losses
	ch.recordLocked(c, found)
	ch.decideLocked(c, before)
	close(c.checked)
	c.checked = make(chan struct{})
	switch inUse := ch.current.Load(); {
	case inUse.candidate == c, inUse.last.rank != ready:
		return checkInterval
	case c.last.rank == unready, c.last.rank == unreachable:
		return faultyInterval
	default:
		return standbyInterval
	}
}

func (ch *chooser) depthLocked(c *candidate) depth {
	suspect := c.suspect.Swap(false)
	switch {
	case c.last.rank != ready, ch.current.Load().candidate != c:
		return readAlways
	case suspect, c.last.unasked && c.last.uid == "":
		return readIfReady
	default:
		return readinessOnly
	}
}

func (ch *chooser) recordLocked(c *candidate, found checkResult) {
	remembered := c.last.uid
	if remembered == ch.uid && ch.current.Load().candidate != c && !found.unasked {
		remembered = "" // a standby's address may have passed to another cluster since
	}
	c.last = found
	c.last.uid = cmp.Or(found.uid, remembered)
	differs := func(other *candidate) bool { return other.last.uid != found.uid }
	if found.uid != "" && found.uid != ch.uid && !slices.ContainsFunc(ch.candidates, differs) {
		ch.uid, ch.uidFrom = found.uid, c.url // all agree, so the cluster has been built anew
	}
	if err := ch.whyForeignLocked(c); err != nil && found.rank == ready {
		c.last.rank, c.last.err = foreign, err
	}
	if c.last.err == nil {
		c.faults.Heal()
		return
	}
	attempt := diagnosis.Attempt{Cluster: ch.clusterName, Verb: "use", Path: "the endpoint " + c.url}
	c.faults.Fail(diagnosis.Of(attempt, c.last.err))
}

// whyForeignLocked returns nil if an endpoint belongs to the cluster, as far as the proxy can tell.
func (ch *chooser) whyForeignLocked(c *candidate) error {
	switch {
	case ch.uid == "", c.last.uid == ch.uid:
		return nil
	case c.last.uid == "":
		return &diagnosis.Problem{
			Kind: diagnosis.OtherCluster,
			Cause: fmt.Sprintf("%s may be another cluster: it doesn't show the proxy the namespace kube-system, "+
				"as %s did", c.url, ch.uidFrom),
			Cure: "Take it out of the cluster's endpoints, or let the proxy list namespaces.",
		}
	default:
		return &diagnosis.Problem{
			Kind: diagnosis.OtherCluster,
			Cause: fmt.Sprintf("%s is another cluster: its namespace kube-system has the UID %q, and that of %s had %q",
				c.url, c.last.uid, ch.uidFrom, ch.uid),
			Cure: "Take the wrong one out of the cluster's endpoints.",
		}
	}
}

// decideLocked follows a check of c, whose rank was before until then.
func (ch *chooser) decideLocked(c *candidate, before rank) {
	inUse, refusal := ch.current.Load(), ch.whyForeignLocked(c)
	switch {
	case inUse.candidate == c:
		if (refusal == nil) != (inUse.refusal == nil) {
			ch.useLocked(c, refusal)
		}
		if c.last.rank < before {
			ch.noteLossLocked(c)
		}
	case refusal == nil && c.last.rank > unreachable && (c.last.rank > inUse.last.rank || inUse.refusal != nil):
		ch.log.Info().Str("from", inUse.url).Str("to", c.url).AnErr("cause", inUse.last.err).Msg("endpoint changed")
		ch.useLocked(c, nil)
	}

	inUse = ch.current.Load()
	if ch.uid == "" {
		ch.uid, ch.uidFrom = inUse.last.uid, inUse.url
	}
	if !ch.isSettled && (inUse.last.rank == ready || c == ch.candidates[len(ch.candidates)-1]) {
		ch.isSettled = true
		close(ch.settled)
	}
}

func (ch *chooser) noteLossLocked(c *candidate) {
	ch.losses++
	c.losses = ch.losses
	for _, other := range ch.candidates {
		if other != c {
			other.checkSoon()
		}
	}
}

func (ch *chooser) useLocked(c *candidate, refusal error) {
	next := &choice{candidate: c, refusal: refusal}
	next.left, next.leave = context.WithCancel(context.Background())
	if ch.isSettled {
		next.since = time.Now()
	}
	if old := ch.current.Swap(next); old != nil {
		old.leave()
	}
}

// reconsider is told of a request that got no answer, and reports whether another endpoint is in use now.
// It waits for the checks that decide this. In an outage that is known, there are none.
func (ch *chooser) reconsider(ctx context.Context, failed *choice) (moved bool) {
	failed.suspect.Store(true)
	for first := true; failed.left.Err() == nil; first = false {
		checked := ch.awaited(failed.candidate, first)
		if checked == nil {
			break
		}
		select {
		case <-checked:
		case <-failed.left.Done():
		case <-ctx.Done():
			return false
		case <-ch.life.Context().Done():
			return false
		}
	}
	return failed.left.Err() != nil
}

// awaited returns the end of a check that may yet move requests away from the endpoint in use, or nil.
func (ch *chooser) awaited(inUse *candidate, recheck bool) <-chan struct{} {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if inUse.last.rank == ready {
		if !recheck {
			return nil
		}
		inUse.checkSoon()
		return inUse.checked
	}
	for _, c := range ch.candidates {
		if c.losses < ch.losses {
			return c.checked
		}
	}
	return nil
}

func (ch *chooser) report() []status.Endpoint {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	states := [...]status.EndpointState{
		unchecked: status.EndpointUnchecked, foreign: status.EndpointRefused, unreachable: status.EndpointDown,
		unready: status.EndpointUnready, ready: status.EndpointReady,
	}
	var endpoints []status.Endpoint
	for _, c := range ch.candidates {
		inUse := ch.current.Load()
		e := status.Endpoint{
			URL: c.url, State: states[c.last.rank], Error: c.faults.Current(),
			InUse: ch.isSettled && inUse.candidate == c && inUse.refusal == nil,
		}
		if e.Error != nil && (e.Error.Kind == diagnosis.UnknownCA || e.Error.Kind == diagnosis.WrongName) {
			e.State = status.EndpointRefused
		}
		endpoints = append(endpoints, e)
	}
	return endpoints
}

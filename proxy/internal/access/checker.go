// Package access asks the cluster whether a consumer may read what the cache holds.
//
// Only the cluster ever says "allowed": in a review, or by answering the consumer's own list or watch. Only "allowed"
// is kept, so a new right works at once and a bad token leaves nothing behind. Where only RBAC decides, a decision
// covers the narrower questions of the same consumer and verb, and the tokens of one service account share decisions.
//
// There are two clocks. A new read rests on nothing older than ReadTTL, but for a right whose binding and role are
// seen to stand. An open watch is checked again within AuthorizationTTL, and at once if a change to RBAC may have
// overturned its decision. RBAC is followed from the first review on, and a consumer that reads alone needs none.
//
// Each consumer has an account, which holds its decisions and gets new ones, and a renewer, which keeps them
// current for open watches. The rules for how long a decision lasts are all in terms.
package access

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/watchproxy/watchproxy/cluster"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/proxy/internal/access/rbac"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

const (
	sweepInterval = 5 * time.Second
	// maxDecisions is the number above which lapsed decisions are no longer kept for an outage.
	maxDecisions = 100_000
	// maxScopeBytes is above the longest real group, resource, namespace and name together.
	maxScopeBytes = 2048
)

// Options describe one cluster.
type Options struct {
	// Rules may change while the checker runs. Call Reset when they have.
	Rules func() read.Rules
	// Own is for following RBAC.
	Own      read.Own
	Premises Premises
	Names    *identity.Names
	// Log is told of malformed answers for RBAC's objects.
	Log zerolog.Logger
	// Reviews counts requests, by the labels result and cause.
	Reviews *prometheus.CounterVec
	// Panicked is told of a request that panics, on its goroutine.
	Panicked func(cause any)
}

// Premises say what may be assumed of the cluster. Holds goes by the last evidence, and Check may ask for more.
type Premises interface {
	Check(context.Context, status.PremiseName) (bool, error)
	Holds(status.PremiseName) bool
}

// Checker holds the decisions of one cluster. It is safe for concurrent use.
type Checker struct {
	opts   Options
	policy *rbac.Policy
	meter  *meter
	turns  *turns
	// users has the UserInfo that each consumer acts as.
	users *utilcache.LRUExpireCache
	// refused has the refusedKey of each read that the cluster has lately refused.
	refused *utilcache.LRUExpireCache
	crowds  *crowds
	health  atomic.Pointer[cluster.Health]
	// follow starts following RBAC, the first time that it is called.
	follow func()

	// tasks end with Run. A review outlives the request that began it, since others may wait for it.
	tasks *task.Group

	// mu may be taken while an account's lock is held, and so never the other way round.
	mu        sync.Mutex
	consumers map[string]*consumer
}

// consumer is an entry of the Checker's. It goes when nothing uses it and it has no decisions.
type consumer struct {
	*renewer
	key string
	// serviceAccount is what its token claims, or "".
	serviceAccount string
	// users counts the requests and tasks that may touch the account. Checker.mu guards it.
	users int
}

// NewChecker starts nothing. Its work ends when Run returns.
func NewChecker(opts Options) *Checker {
	c := &Checker{
		opts: opts, policy: rbac.NewPolicy(), meter: newMeter(opts.Reviews), turns: newTurns(), crowds: newCrowds(),
		consumers: map[string]*consumer{}, tasks: task.NewGroup(nil), users: utilcache.NewLRUExpireCache(maxUsers),
		refused: utilcache.NewLRUExpireCache(maxRefused),
	}
	c.health.Store(&cluster.Health{})
	c.follow = sync.OnceFunc(func() {
		c.tasks.TryGo(func() { c.policy.Follow(c.tasks.Context(), opts.Own.Transport, c.settings().Streams, opts.Log) })
	})
	return c
}

func (c *Checker) settings() *settings.Cluster { return c.opts.Rules().Settings }

// Run forgets old decisions until ctx ends. It then stops all reviews and renewals, and waits for them.
func (c *Checker) Run(ctx context.Context) {
	ticks, crowded := time.Tick(sweepInterval), false
	for {
		select {
		case now := <-ticks:
			decisions := 0
			c.each(func(r *renewer) { decisions += r.sweep(now, crowded) })
			crowded = decisions > maxDecisions
		case <-ctx.Done():
			c.tasks.Close()
			return
		}
	}
}

// Permit is an "allowed", which may have lapsed if the cluster is down.
type Permit struct {
	decision *decision
	question *Question
}

// Covers reports whether the consumer may see data that reached the proxy at that time.
func (p *Permit) Covers(arrived time.Time) bool { return p.decision.covers(arrived) }

// Check returns a permit for a new read, or the verdict that stands in its way.
func (c *Checker) Check(ctx context.Context, q Question) (*Permit, Verdict) { return c.check(ctx, &q) }

// check leaves the question in the permit, so it must not change.
func (c *Checker) check(ctx context.Context, q *Question) (*Permit, Verdict) {
	if q.scope().size() > maxScopeBytes {
		return nil, Unknown
	}
	entry := c.acquire(q.Consumer)
	defer c.release(entry)
	o := entry.check(ctx, *q)
	if o.verdict != Allowed {
		return nil, o.verdict
	}
	return &Permit{o.decision, q}, Allowed
}

// HasAccepted reports whether the cluster has lately allowed the consumer anything.
func (c *Checker) HasAccepted(who *identity.Consumer) bool {
	entry := c.acquire(who)
	defer c.release(entry)
	entry.mu.Lock()
	defer entry.mu.Unlock()
	return !entry.accepted.IsZero()
}

// IsRBACOnly reports whether nothing but RBAC is known to decide a read.
func (c *Checker) IsRBACOnly(ctx context.Context) bool {
	holds, _ := c.opts.Premises.Check(ctx, status.RBACOnly) // what is not known doesn't hold
	return holds
}

// hold keeps a permit current for an open watch, until the lease is released. It ends the watch if the right is lost.
func (c *Checker) hold(p *Permit, watch control) *pass {
	entry := c.acquire(p.question.Consumer)
	l := &pass{lease: lease{question: p.question, watch: watch}, checker: c, consumer: entry}
	entry.hold(&l.lease, p.decision.scope)
	return l
}

// NoteHealth is told the outcome of each probe, by one goroutine. Every decision lapses as an outage begins.
func (c *Checker) NoteHealth(health *cluster.Health) {
	if c.health.Swap(health).IsDown() != health.IsDown() {
		c.each(func(r *renewer) { r.noteHealth(health) })
	}
}

// Reset has every decision reviewed again, since it was made under other settings or of another server.
func (c *Checker) Reset() { c.each((*renewer).revokeAll) }

// CountNameLookup counts a request for a consumer's name among the reviews. The error is that request's.
func (c *Checker) CountNameLookup(err error) {
	verdict := Allowed
	if err != nil {
		verdict = failure(err).verdict
	}
	c.meter.count(causeName, verdict)
}

// Report says whether RBAC is being followed, and what the checks have cost the cluster.
func (c *Checker) Report() (rbacFollowed bool, reviews []status.Reviews) {
	return c.policy.Followed(), c.meter.report()
}

// acquire returns the consumer's entry, which stays until it is released.
func (c *Checker) acquire(who *identity.Consumer) *consumer {
	return c.acquireKey(who.Key, func(entry *consumer) {
		entry.terms.impersonates, entry.terms.tokenEnds, entry.serviceAccount = who.Impersonates, who.Expires(), who.ServiceAccount()
		entry.ask = func(ctx context.Context, q Question, why cause) answer { return c.ask(ctx, entry, q, why) }
	})
}

// acquireKey calls complete if the entry is new.
func (c *Checker) acquireKey(key string, complete func(*consumer)) *consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.consumers[key]
	if entry == nil {
		entry = c.newConsumer(key)
		complete(entry)
		c.consumers[key] = entry
	}
	entry.users++
	return entry
}

func (c *Checker) newConsumer(key string) *consumer {
	entry := &consumer{key: key}
	entry.renewer = &renewer{account: &account{
		terms: terms{
			settings: c.settings, policy: c.policy, phase: rand.Float64(),
		},
		reviewer: reviewer{meter: c.meter, turns: c.turns, panicked: c.opts.Panicked, premises: c.opts.Premises, names: c.opts.Names},
		premises: c.opts.Premises,
		health:   c.health.Load,
		spawn:    func(work func(context.Context)) bool { return c.spawn(entry, work) },
		changed:  make(chan struct{}, 1),
		widener:  newWidener(), decisions: map[scope]*decision{}, asking: map[scope]*inquiry{},
		left: map[scope]time.Time{},
	}}
	entry.pause.Max = c.settings().Streams.MaxBackoff
	return entry
}

func (c *Checker) release(entry *consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry.users--
	// With no users left, nobody can hold the account's lock, so it need not be taken.
	if entry.users == 0 && len(entry.decisions) == 0 {
		delete(c.consumers, entry.key)
	}
}

// each visits every consumer, with no lock held.
func (c *Checker) each(visit func(*renewer)) {
	c.mu.Lock()
	entries := slices.Collect(maps.Values(c.consumers))
	for _, entry := range entries {
		entry.users++
	}
	c.mu.Unlock()
	for _, entry := range entries {
		visit(entry.renewer)
		c.release(entry)
	}
}

// spawn runs work that Run waits for, as a user of the entry. It reports false once Run has ended.
func (c *Checker) spawn(entry *consumer, work func(context.Context)) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	started := c.tasks.TryGo(func() {
		defer c.release(entry)
		work(c.tasks.Context())
	})
	if started {
		entry.users++ // before the release, which waits for the lock
	}
	return started
}

package cache

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/cache/internal/upstream"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// contact is how a stream stands with upstream.
type contact struct {
	// last is when upstream last showed that it serves the stream.
	last time.Time
	// lost is when that stopped, or zero. A watch that is merely accepted doesn't clear it.
	lost time.Time
	// wentDead is set if that was noticed only by a time-out, and so is longer ago.
	wentDead bool
	// failure ended the last attempt, and is nil once a watch is accepted. fault explains the latest.
	failure  error
	fault    *diagnosis.Fault
	refusals refusals
	// refusal is why the stream can't be shared for now, or nil.
	refusal error
	// watched is set once a watch has been accepted, and relisted while no watch has lasted since a list.
	watched, relisted bool
	// breaks counts the watches in a row that upstream accepted and then failed, with no event between.
	breaks int
}

const (
	// relistJitter spreads the lists that follow an API server's restart.
	relistJitter = 300 * time.Millisecond
	// maxBreaks is how often a watch may break before we suspect its next event, and list to get past it.
	maxBreaks = 5
	// A refused stream is tried again soon if trying costs little, and late if it costs a list.
	cheapRefusalPause  = 3 * time.Second
	costlyRefusalPause = time.Minute
	// fullPause is how long a stream that didn't fit waits for room before it looks whether it has shrunk.
	fullPause = 2 * time.Minute
)

func (s *stream) noteAccepted() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.contact.failure, s.contact.refusals, s.contact.watched = nil, refusals{}, true
}

func (s *stream) noteSettled(opened time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endFeed != nil && s.contact.failure == nil && opened.After(s.contact.lost) {
		s.regainLocked(time.Now())
	}
}

func (s *stream) noteEvent(event wire.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Type == watch.Bookmark {
		s.catchUp.pending = false
	} else {
		s.counts.events++
		s.cache.received.Add(1)
	}
	s.contact.breaks = 0
	s.regainLocked(time.Now())
}

func (s *stream) regainLocked(now time.Time) {
	c := &s.contact
	if c.wentDead || !c.lost.IsZero() && now.Sub(c.lost) >= suspectOutage {
		s.audits.hasten(now)
	}
	c.last, c.lost, c.wentDead, c.relisted = now, time.Time{}, false, false
	s.faults.Heal()
}

func (s *stream) noteListedLocked() {
	c := &s.contact
	c.last, c.lost, c.wentDead, c.failure, c.refusal, c.relisted = time.Now(), time.Time{}, false, nil, nil, true
	s.audits.postpone(c.last, s.cache.tuning.DriftCheckInterval)
}

// getOver deals with what ended an attempt, and waits until the next is due.
func (s *stream) getOver(verb string, err error) {
	switch {
	case errors.Is(err, errRestart), errors.Is(err, upstream.ErrOver):
	case errors.Is(err, errGone):
		s.cache.forget(s)
	default:
		pause, verdict := s.noteFailure(verb, err)
		switch {
		case errors.Is(verdict, errGone):
			s.cache.forget(s)
		case backoff.Sleep(s.ctx, pause) && verdict != nil:
			s.awaitDemand()
		}
	}
	if errors.Is(s.refusal(), Miss(source.CacheFull)) {
		s.awaitRoom()
	}
}

// noteFailure returns how long to wait, and errGone or a Miss if the failure is more than a passing one.
func (s *stream) noteFailure(verb string, err error) (pause time.Duration, verdict error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, now := &s.contact, time.Now()
	accepted, settled := verb == "watch" && c.failure == nil, c.lost.IsZero()
	if s.counts.reconnects++; c.lost.IsZero() {
		c.lost = now
	}
	refused := c.refusals.note(err, now)
	c.failure, c.fault, pause = err, s.explain(verb, err), s.retry.Next(err)
	c.wentDead = c.wentDead || accepted && kubeclient.Code(err) == 0 && c.fault.Kind == diagnosis.Timeout

	switch code := kubeclient.Code(err); {
	case errors.Is(err, errReset):
		return pause, nil // requests wait for the list that follows
	case code == http.StatusGone && verb == "watch":
		if s.relistLocked("expired"); !c.relisted {
			pause = rand.N(relistJitter)
		}
		return pause, nil
	case errors.Is(err, upstream.ErrEndedEarly):
		if !s.resource.BuiltIn && s.loaded.definition == (upstream.Definition{}) {
			s.relistLocked("definition") // this is all that shows of a change to a CRD that we can't read
		}
	// Watches that last a while before they fail count as contact, so --max-staleness would never end a run of them.
	case accepted && (code == http.StatusInternalServerError || errors.Is(err, wire.ErrMalformed) || settled && code != 0):
		if c.breaks++; c.breaks%maxBreaks == 0 {
			s.relistLocked("broken")
		}
	}

	if verdict = s.verdictLocked(err, refused); verdict != nil {
		cheap := kubeclient.IsRefusal(err) || errors.Is(err, Miss(source.CacheFull)) // which waits for room besides
		if pause = cheapRefusalPause; !cheap || !s.demanded.Load() {
			pause = costlyRefusalPause
		}
		if !errors.Is(verdict, errGone) {
			s.refuseLocked(verdict)
		}
		s.tryWatchFirst = verb == "watch"
	}
	// A cluster that can't be reached is reported once, and not by each of its streams.
	if s.demanded.Load() && isAnswer(err) && (verdict == nil || errors.Is(verdict, Miss(source.ProxyNotAllowed))) {
		s.faults.Fail(c.fault)
	}
	s.answerLocked()
	return pause, verdict
}

// verdictLocked decides whether a failure is to be believed.
func (s *stream) verdictLocked(err error, refused time.Duration) error {
	code := kubeclient.Code(err)
	if miss, ok := errors.AsType[Miss](err); ok {
		return miss
	}
	switch {
	case code == http.StatusNotAcceptable:
		return Miss(source.UnknownFormat)
	case code == http.StatusMethodNotAllowed:
		return Miss(source.Unwatchable)
	case !kubeclient.IsRefusal(err):
		return nil
	case s.store != nil && s.contact.watched && refused < s.cache.tuning.NotFoundTimeout:
		return nil
	case code == http.StatusNotFound:
		return errGone
	default:
		return Miss(source.ProxyNotAllowed)
	}
}

// refuseLocked moves the stream's watchers to watches of their own.
func (s *stream) refuseLocked(why error) {
	s.contact.refusal, s.contact.watched = why, false
	s.dropStoreLocked(errMoved, "retry")
	s.answerLocked()
}

// awaitDemand keeps a refused stream from asking again for nobody.
func (s *stream) awaitDemand() {
	if s.holders.Load() == 0 {
		select {
		case <-s.wanted:
		case <-s.ctx.Done():
		}
	}
}

func (s *stream) awaitRoom() {
	s.mu.Lock()
	// A list that gave up midway is larger than the part that came, and failed with the room that there was.
	needed := s.loaded.bytes * 5 / 4
	s.mu.Unlock()
	for deadline := time.Now().Add(fullPause); backoff.Sleep(s.ctx, cheapRefusalPause); {
		if s.cache.opts.Budget.fits(needed) || time.Now().After(deadline) {
			return
		}
	}
}

func (s *stream) explain(verb string, err error) *diagnosis.Fault {
	opts := &s.cache.opts
	attempt := diagnosis.Attempt{
		Cluster: opts.Cluster, Identity: opts.Identity(), Verb: verb,
		Resource: s.client.GroupResource(), Namespace: s.key.namespace,
	}
	return diagnosis.Of(attempt, err)
}

func staleError(lost time.Duration, fault error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("watchproxy has been out of contact for %s, which is past --max-staleness: %v", lost.Round(time.Second), fault))
}

func (s *stream) isStaleLocked(now time.Time) bool {
	limit := s.cache.tuning.MaxStaleness
	return limit > 0 && !s.contact.lost.IsZero() && now.Sub(s.contact.lost) > limit
}

// view is a stream that can be read, as it stood at one moment.
type view struct {
	store        *store.Store
	loaded       loaded
	outOfContact bool
	lastContact  time.Time
}

// view returns a Miss if the stream can't be read.
func (s *stream) view() (view, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.contact
	switch {
	case c.refusal != nil:
		return view{}, c.refusal
	case s.store == nil || s.isStaleLocked(time.Now()) || kubeclient.Code(c.failure) == http.StatusNotFound:
		return view{}, Miss(source.StreamDown)
	}
	return view{store: s.store, loaded: s.loaded, outOfContact: c.failure != nil, lastContact: c.last}, nil
}

// warnings are the Warning headers of an answer that may be as old as the view.
func (v view) warnings() []string {
	if !v.outOfContact {
		return v.loaded.warnings
	}
	age := time.Since(v.lastContact).Round(time.Second)
	return append([]string{fmt.Sprintf(`299 - "watchproxy is out of contact with the cluster: this data is %s old"`, age)}, v.loaded.warnings...)
}

func (s *stream) isLive() bool {
	v, err := s.view()
	return err == nil && !v.outOfContact
}

// hasFailed reports whether the stream has nothing to serve, and not just because it is loading.
func (s *stream) hasFailed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.store == nil && (s.contact.failure != nil || s.contact.refusal != nil)
}

func (s *stream) refusal() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.contact.refusal
}

// doubts is Cache.Doubts for one stream.
func (s *stream) doubts(code int) *diagnosis.Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	failure := s.contact.failure
	switch {
	case s.store == nil:
		return nil
	case code == http.StatusNotFound:
		s.restartLocked() // to find out whether it lasts
		return s.explain("list", apierrors.NewServiceUnavailable("the cluster answers 404 for a resource that it has just served, as a server does while it starts"))
	case kubeclient.IsRefusal(failure), s.contact.fault != nil && failure != nil && s.contact.fault.Kind == diagnosis.Refused:
		return s.contact.fault
	default:
		return nil
	}
}

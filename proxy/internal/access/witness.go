package access

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
)

// witness is a caller whose own lists and watches are its access checks: the cluster's 200 is an "allowed".
// A stream that the caller owns goes on using it, and so renews the decision each time that it watches again.
type witness struct {
	read.Caller
	checker  *Checker
	question *Question
	// refusal is nil unless the cluster has refused the question itself.
	refusal atomic.Pointer[refusal]
}

func (w *witness) RoundTrip(r *http.Request) (*http.Response, error) {
	// A server that is starting refuses everybody.
	began, isSettled := time.Now(), w.checker.health.Load().IsSettled()
	response, err := w.Caller.RoundTrip(r)
	q, values := *w.question, r.URL.Query()
	isQuestion := r.URL.Path == q.Path() &&
		values.Get("labelSelector") == q.Selector.Labels && values.Get("fieldSelector") == q.Selector.Fields
	if err != nil || !isQuestion {
		return response, err
	}
	if q.Verb = "list"; query.IsTrue(values["watch"]) {
		q.Verb = "watch"
	}
	if q.Verb == w.question.Verb && isSettled && diagnosis.IsRefusal(response.StatusCode) {
		w.refusal.Store(keepRefusal(response))
	}
	if response.StatusCode != http.StatusOK {
		return response, nil
	}
	entry := w.checker.acquire(q.Consumer)
	defer w.checker.release(entry)
	if closed := entry.noteAnswered(q.scope(), began); closed != nil {
		response.Body = closing{response.Body, sync.OnceFunc(closed)}
	}
	return response, nil
}

// noteAnswered takes in a 200 for a request that began at the given time. For a watch it returns what to call at its end.
func (a *account) noteAnswered(s scope, began time.Time) (closed func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer signal(a.changed)
	a.accepted = later(a.accepted, began)
	d := a.decisions[s]
	// A review names a grant, which serves new reads for longer. A refusal may have come while this was under way.
	if d != nil && (s.verb == "list" && !d.grant.IsZero() && a.isFreshLocked(d, time.Now()) || d.void != "" && d.voided.After(began)) {
		return nil
	}
	d = a.allowLocked(s, answer{reviewed: began, accepted: began})
	d.isWitnessed, d.renewed = true, true
	if s.verb != "watch" {
		return nil
	}
	d.ownWatches++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		d.ownWatches--
		if d.confirmed.Before(later(a.health().DownSince, a.terms.policy.LastList())) {
			d.lapseAt(time.Now()) // the right may have gone unseen, which the next watch will show
		}
		signal(a.changed)
	}
}

type closing struct {
	io.ReadCloser
	closed func()
}

func (c closing) Close() error {
	c.closed()
	return c.ReadCloser.Close()
}

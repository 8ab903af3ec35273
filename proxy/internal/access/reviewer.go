package access

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/traffic"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// slowReview is how long a review may take before the real request is tried beside it.
	// A review is a create, so it passes through admission webhooks, which a read does not.
	slowReview = time.Second
	// requestTimeout is how long a question goes on once the real request has been sent.
	requestTimeout = 10 * time.Second
	// askTimeout bounds a question that waits in a burst. To give up there would only add the read itself to the queue.
	askTimeout = 30 * time.Second
	// slowMemory is how long reviews are skipped once the real request has been quicker.
	slowMemory = 30 * time.Second
	// selfReviewTimeout leaves the time, within maxRenewalLead, to review the decisions one by one instead.
	selfReviewTimeout = 1500 * time.Millisecond
)

// reviewer puts one consumer's questions to the cluster, as that consumer, and counts each request.
// Skipping slow reviews holds for that consumer alone, since the cluster queues each user apart.
type reviewer struct {
	meter    *meter
	turns    *turns
	panicked func(cause any)
	premises Premises
	names    *identity.Names
	// slowAt is when the real request last beat a review.
	slowAt atomic.Pointer[time.Time]
}

// ask returns the first verdict that either a review or the real request gives.
func (r *reviewer) ask(ctx context.Context, q Question, why cause) answer {
	var requests sync.WaitGroup
	defer requests.Wait()
	ctx, cancel := context.WithTimeout(traffic.For(ctx, traffic.Review), askTimeout)
	defer cancel()
	start := func(ctx context.Context, send func(context.Context, Question) answer) <-chan answer {
		answered := make(chan answer, 1)
		requests.Go(func() { answered <- r.send(why, func() answer { return send(ctx, q) }) })
		return answered
	}

	var reviewed <-chan answer
	var endTurn func(helped bool)
	a := answer{verdict: Unknown}
	// The right to impersonate can depend on the verb, and a review's own verb is "create".
	// A gateway may answer a review in one way, and the request in another.
	mayReview := !q.Consumer.Impersonates && r.premises.Holds(status.SameAnswers)
	if mayReview && !r.isSlow() {
		reviewed = start(ctx, sendReview)
		a, endTurn = r.awaitReview(reviewed, q)
	}
	if a.verdict != Unknown || !hasRealRequest(q) {
		return a
	}

	ctx, stop := context.WithTimeout(ctx, requestTimeout)
	defer stop()
	requested := start(ctx, sendRequest)
	if endTurn != nil {
		return r.first(ctx, reviewed, requested, endTurn)
	}
	a = <-requested
	if a.verdict == Unknown && reviewed == nil && mayReview {
		return <-start(ctx, sendReview) // a slow answer is better than none
	}
	return a
}

// awaitReview returns a review's answer or, if it is overdue, a turn to try the real request.
func (r *reviewer) awaitReview(reviewed <-chan answer, q Question) (a answer, endTurn func(helped bool)) {
	select {
	case a = <-reviewed:
		return a, nil
	case <-time.After(slowReview):
	}
	if !hasRealRequest(q) {
		return answer{verdict: Unknown}, nil
	}
	return r.turns.await(reviewed)
}

// first returns the first of two answers that has a verdict.
func (r *reviewer) first(ctx context.Context, reviewed, requested <-chan answer, endTurn func(helped bool)) answer {
	began := time.Now()
	select {
	case a := <-reviewed:
		endTurn(false)
		if a.verdict == Unknown {
			return <-requested
		}
		return a
	case a := <-requested:
		endTurn(a.verdict != Unknown && time.Since(began) < slowReview)
		if a.verdict != Unknown {
			r.slowAt.Store(new(time.Now()))
			return a
		}
	}
	select {
	case a := <-reviewed:
		return a
	case <-ctx.Done():
		return failure(ctx.Err())
	}
}

func (r *reviewer) isSlow() bool {
	slowAt := r.slowAt.Load()
	return slowAt != nil && time.Since(*slowAt) < slowMemory
}

// whoami asks whom the credential stands for. The verdict is Allowed if the cluster has said.
func (r *reviewer) whoami(ctx context.Context, c *identity.Consumer, timeout time.Duration) (identity.Said, Verdict) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	said := identity.Said{At: time.Now()}
	a := r.send(causeCredential, func() answer {
		var err error
		if said.UserInfo, err = c.Whoami(ctx, ""); err != nil {
			return failure(err)
		}
		r.names.Note(c, said)
		return answer{verdict: Allowed}
	})
	return said, a.verdict
}

// send makes one request and counts it. A panic makes its verdict Unknown.
func (r *reviewer) send(why cause, request func() answer) (a answer) {
	defer func() {
		if cause := recover(); cause != nil {
			r.panicked(cause)
			a = answer{verdict: Unknown}
		}
		r.meter.count(why, a.verdict)
	}()
	return request()
}

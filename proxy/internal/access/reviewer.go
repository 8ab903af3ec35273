package access

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/watchproxy/watchproxy/internal/traffic"
	"github.com/watchproxy/watchproxy/proxy/internal/identity"
)

const (
	// askTimeout bounds one question, by whatever means it is asked.
	askTimeout = 10 * time.Second
	// slowMemory is how long reviews are skipped once the real request has been quicker.
	slowMemory = 30 * time.Second
	// selfReviewTimeout leaves the time, within maxRenewalLead, to review the decisions one by one instead.
	selfReviewTimeout = 1500 * time.Millisecond
)

// reviewer puts one consumer's questions to the cluster, as that consumer, and counts each request.
// Skipping slow reviews holds for that consumer alone, since the cluster queues each user apart.
type reviewer struct {
	meter    *meter
	pace     *pace
	panicked func(cause any)
	// slowAt is when the real request last beat a review.
	slowAt atomic.Pointer[time.Time]
}

// ask returns the first verdict that either a review or the real request gives.
func (r *reviewer) ask(ctx context.Context, q Question, why cause) answer {
	var requests sync.WaitGroup
	defer requests.Wait()
	ctx, cancel := context.WithTimeout(traffic.For(ctx, traffic.Review), askTimeout)
	defer cancel()
	start := func(send func(context.Context, Question) answer) <-chan answer {
		answered := make(chan answer, 1)
		requests.Go(func() { answered <- r.send(why, func() answer { return send(ctx, q) }) })
		return answered
	}

	// The right to impersonate can depend on the verb, and a review's own verb is "create".
	skipReview := q.Consumer.Impersonates || r.isSlow()
	switch {
	case skipReview && !hasRealRequest(q):
		return answer{verdict: Unknown}
	case skipReview:
		a := <-start(sendRequest)
		if a.verdict != Unknown || q.Consumer.Impersonates {
			return a
		}
		return <-start(sendReview) // a slow answer is better than none
	}

	reviewed := start(sendReview)
	switch a, inTime := r.pace.await(reviewed); {
	case a.verdict != Unknown || !hasRealRequest(q):
		return a
	case inTime:
		return <-start(sendRequest)
	default:
		return r.first(reviewed, start(sendRequest))
	}
}

// first returns the first of two answers that has a verdict.
func (r *reviewer) first(reviewed, requested <-chan answer) answer {
	select {
	case a := <-reviewed:
		if a.verdict == Unknown {
			return <-requested
		}
		return a
	case a := <-requested:
		if a.verdict == Unknown {
			return <-reviewed
		}
		r.slowAt.Store(new(time.Now()))
		return a
	}
}

func (r *reviewer) isSlow() bool {
	slowAt := r.slowAt.Load()
	return slowAt != nil && time.Since(*slowAt) < slowMemory
}

// whoami asks whom the credential stands for. The verdict is Allowed if the cluster has said.
func (r *reviewer) whoami(ctx context.Context, c *identity.Consumer) (authenticationv1.UserInfo, Verdict) {
	ctx, cancel := context.WithTimeout(ctx, selfReviewTimeout)
	defer cancel()
	var user authenticationv1.UserInfo
	a := r.send(causeCredential, func() answer {
		var err error
		user, err = c.Whoami(ctx, "")
		if err != nil {
			return failure(err)
		}
		return answer{verdict: Allowed}
	})
	return user, a.verdict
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

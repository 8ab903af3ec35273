package access

import "time"

const (
	// standingTurns is how many real requests may be tried beside slow reviews in each turnRest, if none of them helps.
	standingTurns = 8
	turnRest      = 4 * time.Second
	// maxEarnedTurns bounds the turns that are saved up while they do help.
	maxEarnedTurns = 256
)

// turns ration the real requests that are tried beside a cluster's slow reviews.
//
// When admission hangs, the real request is quick, and each that is earns another turn, so that all soon have one.
// In a burst it waits in the same queue as the review and only lengthens that, so the turns stay few.
type turns struct {
	standing, earned chan struct{}
}

func newTurns() *turns {
	t := &turns{standing: make(chan struct{}, standingTurns), earned: make(chan struct{}, maxEarnedTurns)}
	for range standingTurns {
		t.standing <- struct{}{}
	}
	return t
}

// await returns the review's answer, or else a turn, which is to be ended with whether it helped.
func (t *turns) await(reviewed <-chan answer) (a answer, end func(helped bool)) {
	select {
	case a = <-reviewed:
		return a, nil
	case <-t.earned:
		return answer{verdict: Unknown}, t.earn
	case <-t.standing:
		return answer{verdict: Unknown}, func(helped bool) {
			t.earn(helped)
			time.AfterFunc(turnRest, func() { t.standing <- struct{}{} })
		}
	}
}

func (t *turns) earn(helped bool) {
	if helped {
		signal(t.earned)
		signal(t.earned)
	}
}

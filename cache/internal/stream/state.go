package stream

// state is what a stream's goroutine is doing. What readers get meanwhile is View.Availability.
type state int

const (
	// listing reads the whole collection, and makes the store or logs the gap.
	listing state = iota
	// verifying checks that the store is still one to resume from.
	verifying
	// watching applies the events of one upstream watch.
	watching
	// watchingBriefly is watching with a timeout so short that the server sends a bookmark.
	watchingBriefly
	// probing tries a watch that was refused before, so that no list is made in vain.
	probing
	backoffBeforeList
	backoffBeforeVerify
	// The unshared states wait until a pause is over, somebody wants the stream, and there is room for it.
	unsharedBeforeList
	unsharedBeforeProbe
	stopped
)

// outcome is how a state ends. Of two that come together, the later in this list counts.
type outcome int

const (
	// succeeded is a valid list, a store that holds, an accepted probe, or the end of a wait.
	succeeded outcome = iota
	// failed is a cut, 5xx or 429, or a 401, 403 or 404 within the grace period.
	failed
	// bookmarkWanted comes from a read that waits for the store to reach the cluster's version.
	bookmarkWanted
	// watchOver is a watch that had its time, or was silent for too long.
	watchOver
	// outdated means that no watch can bring the store up to date: after a 410, repeated
	// breaks, a change to the CRD, or a kcp workspace that was made again.
	outdated
	// contradicted means that the store was wrong, and has been dropped: drift or a rewind.
	contradicted
	// refused is a 401 or 403 that has lasted, or a collection that can't be watched in our format.
	refused
	// abandoned is a stream that doesn't fit in the budget, or is contradicted again and again.
	abandoned
	// ended is a resource that is gone or has become another, or a stream that was told to stop.
	ended
)

// next is a stream's whole life. Every way back to listing passes a wait.
func next(s state, o outcome) state {
	switch o {
	case succeeded:
		return afterSuccess[s]
	case failed:
		return afterFailure[s]
	case bookmarkWanted:
		return watchingBriefly
	case watchOver:
		return verifying
	case outdated, contradicted:
		return backoffBeforeList
	case refused:
		if s.isWatching() || s == probing {
			return unsharedBeforeProbe
		}
		return unsharedBeforeList
	case abandoned:
		return unsharedBeforeList
	default:
		return stopped
	}
}

var afterSuccess = [stopped]state{
	listing:             watching,
	verifying:           watching,
	watching:            verifying,
	watchingBriefly:     verifying,
	probing:             listing,
	backoffBeforeList:   listing,
	backoffBeforeVerify: verifying,
	unsharedBeforeList:  listing,
	unsharedBeforeProbe: probing,
}

var afterFailure = [stopped]state{
	listing:             backoffBeforeList,
	verifying:           backoffBeforeVerify,
	watching:            backoffBeforeVerify,
	watchingBriefly:     backoffBeforeVerify,
	probing:             unsharedBeforeProbe,
	backoffBeforeList:   backoffBeforeList,
	backoffBeforeVerify: backoffBeforeVerify,
	unsharedBeforeList:  unsharedBeforeList,
	unsharedBeforeProbe: unsharedBeforeProbe,
}

// isEndedBy reports whether an outcome from another goroutine ends a state. A stream
// that is on its way to a list needs no more reasons for one.
func (s state) isEndedBy(o outcome) bool {
	switch o {
	case bookmarkWanted, watchOver:
		return s.isWatching()
	case outdated, contradicted:
		return s.isWatching() || s == verifying || s == backoffBeforeVerify
	default:
		return true
	}
}

func (s state) isWatching() bool { return s == watching || s == watchingBriefly }

// verb is the request that fails in a state, for a fault's words.
func (s state) verb() string {
	if s.isWatching() || s == probing {
		return "watch"
	}
	return "list"
}

// result is an outcome, and what led to it.
type result struct {
	outcome outcome
	// err is the failure or the contradiction, if there was one.
	err error
	// listCause is the metric's word for why a list is needed, with outdated and contradicted.
	listCause string
}

// resultOf is failed or, for nil, succeeded. The judge decides whether a failure is more than that.
func resultOf(err error) result {
	if err != nil {
		return result{outcome: failed, err: err}
	}
	return result{outcome: succeeded}
}

func outdatedBy(cause string) result { return result{outcome: outdated, listCause: cause} }

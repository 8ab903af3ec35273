package stream

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/grace"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// relistJitter spreads the lists that follow an API server's restart.
	relistJitter = 300 * time.Millisecond
	// maxBreaks is how often a watch may break before we suspect its next event, and list to get past it.
	maxBreaks = 5
	// maxEmptyGap is the most empty watches between two of the lists that they cause.
	maxEmptyGap = 300
	// A store that drifts maxDrifts times, each within driftMemory of the last list, can't be kept right.
	maxDrifts   = 3
	driftMemory = time.Minute
	// An unshared stream is tried again soon if trying costs little, and late if it costs a list.
	cheapPause  = 3 * time.Second
	costlyPause = time.Minute
)

// verdict is a result, and what follows from it.
type verdict struct {
	result
	// pause is the wait of the back-off or unshared state that comes next.
	pause time.Duration
	// unshared is set with refused and abandoned.
	unshared source.Reason
	// listExpired is set if no watch could begin at the last list's version.
	listExpired bool
	// isFault is set if the user should hear of it from this stream.
	isFault bool
}

// judge decides what a failure means, from those that came before it. It makes no requests
// and changes nothing but itself. Only the stream's goroutine uses it.
type judge struct {
	builtIn, hasFieldSelector, isOwned bool
	retry                              backoff.Backoff
	refusals                           grace.Timer
	// watched is set once a watch has been accepted since the stream was last unshared.
	watched bool
	// unproven is set from a list until a watch has worked.
	unproven bool
	// breaks counts the watches in a row that upstream accepted and then failed, with no event between.
	breaks int
	// empties counts those that ended at once with nothing, and listedAtEmpty is the count at the last list for that.
	empties, listedAtEmpty int
	drifts                 int
}

func newJudge(config *Config) *judge {
	return &judge{
		isOwned:          config.Owner != nil,
		builtIn:          config.Resource.BuiltIn,
		hasFieldSelector: config.Client.Selector.Fields != "",
		retry:            backoff.Backoff{Max: config.Tuning.MaxBackoff},
		refusals:         grace.Timer{Period: config.Tuning.NotFoundTimeout},
	}
}

func (j *judge) noteAccepted() {
	j.watched = true
	j.refusals.Stop()
}

func (j *judge) noteLasted() {
	j.unproven, j.empties, j.listedAtEmpty = false, 0, 0
	j.retry.Reset()
}

func (j *judge) noteEvent() { j.unproven, j.breaks, j.empties, j.listedAtEmpty = false, 0, 0, 0 }

// decide takes the result of a state, and the view at its end. A stream that is not demanded has no faults.
func (j *judge) decide(s state, r result, v View, demanded bool) verdict {
	decided := verdict{result: r}
	switch r.outcome {
	case succeeded:
		j.unproven = j.unproven || s == listing
	case failed:
		decided = j.decideFailure(s, r.err, v)
	case outdated:
		decided.pause = j.retry.Next(nil)
	case contradicted:
		decided = j.decideContradiction(r, v)
	case abandoned:
		decided = unshare(abandoned, r.err, source.CacheFull, cheapPause)
	}
	if decided.unshared != "" {
		j.watched = false
		if !demanded {
			decided.pause = costlyPause
		}
	}
	if j.isOwned && r.outcome == failed {
		decided = decideForOwner(decided, v)
	}
	decided.isFault = decided.isFault && demanded
	return decided
}

// decideForOwner leaves it to the owner to hear that the cluster refuses it. Anybody can start a stream of its own,
// so one that never had a list is not kept, unless it remembers what would make the next list a waste.
func decideForOwner(decided verdict, v View) verdict {
	if decided.unshared == source.ProxyNotAllowed {
		decided.unshared, decided.isFault = source.NotAllowed, false
	}
	_, isMiss := errors.AsType[source.Miss](decided.err)
	if v.counts.lists == 0 && !isMiss && kube.Code(decided.err) != http.StatusNotAcceptable {
		if decided.outcome == ended {
			decided.unshared = source.UnknownResource
		}
		decided.outcome, decided.isFault = ended, false
	}
	return decided
}

func (j *judge) decideFailure(s state, err error, v View) verdict {
	j.refusals.Observe(err)
	retry := verdict{result: resultOf(err), pause: j.retry.Next(err)}
	// A cluster that can't be reached is reported once, and not by each of its streams. One that starts refuses all.
	retry.isFault = kube.IsAnswer(err) && !kube.IsRefusal(err)
	relist := func(cause string) verdict {
		retry.outcome, retry.listCause = outdated, cause
		return retry
	}

	miss, isMiss := errors.AsType[source.Miss](err)
	switch code := kube.Code(err); {
	case code == http.StatusGone && s.isWatching():
		if !j.unproven {
			retry.pause = rand.N(relistJitter)
		}
		retry.isFault, retry.listExpired = false, j.unproven
		return relist("expired")
	case miss == source.Miss(source.CacheFull):
		return unshare(abandoned, err, source.CacheFull, cheapPause)
	case isMiss && miss != source.Miss(source.StreamDown):
		return unshare(refused, err, source.Reason(miss), costlyPause)
	case code == http.StatusBadRequest && j.hasFieldSelector:
		return unshare(refused, err, source.FieldSelector, costlyPause)
	case code == http.StatusNotAcceptable:
		return unshare(refused, err, source.UnknownFormat, costlyPause)
	case code == http.StatusMethodNotAllowed:
		return unshare(refused, err, source.Unwatchable, costlyPause)
	case kube.IsRefusal(err) && (v.Store == nil || !j.watched || j.refusals.Expired()):
		return lastingRefusal(err)
	case code == http.StatusUnauthorized && j.isOwned && !v.IsFailing():
		return lastingRefusal(err) // with no outage before it, the owner's token has ended
	case errors.Is(err, kube.ErrEndedEarly) && !j.builtIn && v.lastList.definition == (kube.Definition{}):
		return relist("definition") // this is all that shows of a change to a CRD that we can't read
	case errors.Is(err, kube.ErrEmpty):
		if j.noteEmpty() {
			return relist("broken")
		}
	case s.isWatching() && isBreak(err, v.contact):
		j.breaks++
		if j.breaks%maxBreaks == 0 {
			return relist("broken")
		}
	}
	return retry
}

// noteEmpty reports whether to list, in case the version has expired. While lists don't help they get rarer.
func (j *judge) noteEmpty() bool {
	j.empties++
	if j.empties-j.listedAtEmpty < min(max(3*j.listedAtEmpty, maxBreaks), maxEmptyGap) {
		return false
	}
	j.listedAtEmpty = j.empties
	return true
}

// isBreak reports whether upstream failed a watch that it had accepted. Watches that last a while
// before they fail count as contact, so MaxStaleness would never end a run of them.
func isBreak(err error, c contact) bool {
	code, lasted := kube.Code(err), c.lost.IsZero()
	broken := code == http.StatusInternalServerError || errors.Is(err, wire.ErrMalformed) || lasted && code != 0
	return c.failure == nil && broken
}

func lastingRefusal(err error) verdict {
	if kube.Code(err) == http.StatusNotFound {
		return verdict{result: result{outcome: ended, err: err}}
	}
	lasting := unshare(refused, err, source.ProxyNotAllowed, cheapPause)
	lasting.isFault = true
	return lasting
}

func (j *judge) decideContradiction(r result, v View) verdict {
	if time.Since(v.lastList.began) > driftMemory {
		j.drifts = 0
	}
	// A rewind or a CRD's edit is something that happened to the cluster, and no flaw in its watches.
	if errors.Is(r.err, store.ErrDrift) {
		j.drifts++
	}
	if j.drifts < maxDrifts {
		return verdict{result: r, pause: j.retry.Next(nil)}
	}
	gaveUp := unshare(abandoned, &diagnosis.Problem{
		Kind:  diagnosis.Other,
		Cause: fmt.Sprintf("its watches contradicted its lists %d times in a row (%v)", j.drifts, r.err),
		Cure: "Consumers now use their own watches. Check that the server, and any gateway in front of it, " +
			"honours a watch's resourceVersion; or name the resource in --no-cache.",
	}, source.Contradictory, costlyPause)
	gaveUp.isFault = true
	return gaveUp
}

func unshare(o outcome, err error, why source.Reason, pause time.Duration) verdict {
	return verdict{result: result{outcome: o, err: err, listCause: "retry"}, pause: pause, unshared: why}
}

package kube

import (
	"errors"
	"time"
)

const (
	// A successor is opened at least minLead before the end of a watch, so that events on their way can arrive.
	minLead = 2 * time.Second
	minSpan = 2 * minLead
	// heldTimeout is the longest that the API server gives a watch which names none.
	heldTimeout = time.Hour
)

// plan has the timers of one watch.
type plan struct {
	timeout, silence time.Duration
	// lead is how long before its end a short watch gets a successor. It is zero for any other.
	lead time.Duration
	// held is set for a watch that can't be replaced while it is quiet.
	held bool
}

func (p plan) isShort() bool { return p.lead > 0 }

// slack is how late the end of a short watch may be.
func (p plan) slack() time.Duration { return max(p.lead/3, minLead) }

// history is what the watches from one position have shown of the server, and of the way there.
type history struct {
	// quiet is set from a watch that was given up for its silence until the next event.
	quiet bool
	// bookmarked is set once the server has sent a bookmark, and expires once a quiet position has been compacted.
	bookmarked, expires bool
	// held makes the next watch a held one.
	held bool
	// lateHeaders is set once a gateway has been seen to keep back headers. A watch that follows
	// one which did not have its time is then as short as can be, to show soon that contact is back.
	lateHeaders, hadItsTime bool
	// span, unless it is zero, is how long the way to the server can be trusted to carry a quiet watch.
	span time.Duration
}

// plan picks the timers of the next watch.
func (h *history) plan(c *CollectionClient, brief bool) plan {
	afterBreak := !h.hadItsTime
	h.hadItsTime = false
	switch {
	case h.held:
		h.held = false
		return plan{timeout: heldTimeout, silence: heldTimeout + c.SilenceTimeout, held: true}
	case brief && !c.Traits().HasWatchCache, h.lateHeaders && afterBreak:
		return plan{timeout: minSpan, lead: minLead, silence: h.shortPlan(c).silence}
	case brief:
		return plan{timeout: BookmarkTimeout, silence: c.SilenceTimeout}
	case c.SilenceTimeout > 0 && (h.quiet || !c.Traits().HasWatchCache):
		return h.shortPlan(c)
	default:
		return plan{timeout: longTimeout(), silence: c.SilenceTimeout}
	}
}

// shortPlan makes 55 s of the default 75, which is within the minute that most load balancers let a connection idle.
func (h *history) shortPlan(c *CollectionClient) plan {
	timeout := c.SilenceTimeout * 11 / 15
	if h.span > 0 {
		timeout = min(timeout, h.span)
	}
	timeout = max(timeout, minSpan).Truncate(time.Second)
	return plan{timeout: timeout, lead: max(timeout/5, minLead), silence: max(c.SilenceTimeout, timeout+minLead)}
}

func (h *history) noteEvent(isBookmark bool) {
	h.quiet, h.bookmarked = false, h.bookmarked || isBookmark
}

func (h *history) noteHeaders(waited time.Duration) {
	h.lateHeaders = h.lateHeaders || waited > minSpan
}

// noteBreak is told of a watch that was silent for too long, or that broke before it gave anything.
// One break may be chance. A second suggests a gateway that cuts idle connections, so watches then end sooner.
func (h *history) noteBreak(err error, lasted time.Duration) {
	switch {
	case errors.Is(err, ErrSilent):
		h.quiet = true
	case errors.Is(err, ErrMoved): // the proxy's own doing
	case lasted > minSpan:
		h.quiet, h.span = h.quiet || h.span > 0, lasted*3/4
	}
}

// noteRenewed lets watches grow back, in case the breaks were chance after all.
func (h *history) noteRenewed() {
	if h.span > 0 {
		h.span += h.span / 16
		h.span = min(h.span, heldTimeout)
	}
}

package access

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// maxHints bounds what one consumer's questions leave behind. Forgetting one costs a review.
	maxHints = 4096
	// refusalMemory is how long a wide question is not asked again after a refusal, and failureMemory after a failure.
	refusalMemory = 10 * time.Minute
	failureMemory = 10 * time.Second
)

// widener chooses when to ask one consumer's wide question in place of a narrow one.
//
// A consumer that reads one part of a collection, as a node agent does, is never asked about more. When it reads
// a second part, the question is about the whole that holds both. A refusal of that is remembered, and decides
// nothing: it only means that the narrow questions are asked.
type widener struct {
	hints *simplelru.LRU[scope, *hint]
}

// hint is what has been seen of one wide scope.
type hint struct {
	// first is the first part of the scope that was read, and several is set once there has been another.
	first   scope
	several bool
	retryAt time.Time
}

func newWidener() *widener {
	hints, _ := simplelru.NewLRU[scope, *hint](maxHints, nil) // fails only for a size below 1
	return &widener{hints: hints}
}

// next returns the scope to ask about, which is s itself if no wider one is worth it.
func (w *widener) next(s scope, now time.Time) scope {
	chosen, scopes := s, s.covering()
	for i := len(scopes) - 2; i >= 0; i-- {
		wide, part := scopes[i], scopes[i+1]
		h, known := w.hints.Get(wide)
		if !known {
			h = &hint{first: part.clone()}
			w.hints.Add(wide.clone(), h)
		}
		h.several = h.several || h.first != part
		if h.several && !now.Before(h.retryAt) {
			chosen = wide
		}
	}
	return chosen
}

// postpone keeps next from choosing a scope until the given time.
func (w *widener) postpone(s scope, until time.Time) {
	if !s.isWhole() {
		return
	}
	h, known := w.hints.Get(s)
	if !known {
		h = &hint{}
		w.hints.Add(s.clone(), h)
	}
	h.retryAt = until
}

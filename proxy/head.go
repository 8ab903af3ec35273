package proxy

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
)

const (
	// freeHeadBytes is a TLS handshake and the headers of an ordinary request, which connectionBytes covers.
	freeHeadBytes = 8 << 10
	// headCopies are a head's text, the buffer that has grown to hold it, and its fields.
	headCopies = 4
	// maxHeadBytes is the default of --max-header-bytes. To count on would only overcharge for the bodies of refused
	// requests, which the server drops.
	maxHeadBytes = 256 << 10
	// controlBytes is enough for an HTTP/2 ping or window update, in its TLS record.
	controlBytes = 128
	// headPatience is ample for a request whose headers have all come to reach its handler.
	headPatience = time.Second
)

var errNoRoomForHead = errors.New("watchproxy's memory for requests has no room for these headers")

// head is what the server has read of a request that no handler has been given: net/http holds that unseen.
// It is measured under TLS, and so is all that a connection has read since it was last known to have no such request.
type head struct {
	part *budget.Part
	// bodies counts the open requests that may send more. What comes meanwhile is taken to be theirs.
	bodies atomic.Int32
	// changed wakes a read that has found no room.
	changed chan struct{}
	isOver  atomic.Bool

	mu         sync.Mutex
	read, held int64
}

// add charges for bytes that have been read, before the server gets them.
func (h *head) add(size int) error {
	if h.bodies.Load() > 0 || h.resize(size) {
		return nil
	}
	// They may be the start of a body, whose request is on its way to the handler.
	for timeUp := time.After(headPatience); !h.isOver.Load(); {
		select {
		case <-h.changed:
			if h.resize(0) {
				return nil
			}
		case <-timeUp:
			return errNoRoomForHead
		}
	}
	return errNoRoomForHead
}

func (h *head) resize(more int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.read = min(h.read+int64(more), maxHeadBytes)
	if want := headCopies * (h.read - freeHeadBytes); want > h.held {
		if !h.part.Take(want - h.held) {
			return false
		}
		h.held = want
	}
	return true
}

func (h *head) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held > 0 {
		h.part.Free(h.held)
	}
	h.read, h.held = 0, 0
	h.wake()
}

// end is for a connection that has lost its room, which counts as free at once.
func (h *head) end() {
	h.isOver.Store(true)
	h.wake()
}

func (h *head) wake() {
	select {
	case h.changed <- struct{}{}:
	default:
	}
}

package relay

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// Event is an event on its way through the relay.
type Event struct {
	bed.Event
	// Request is the watch, and Context ends with it.
	Request Request
	Context context.Context
	Arrived time.Time

	// Line is what will be sent, with its newline. A filter may change it, or set it to nil.
	Line []byte
	// Cut breaks the watch once Line is sent.
	Cut bool
}

// Filter may change an event, or block to hold it and those behind it. It is called from many goroutines.
type Filter func(*Event)

// Filter replaces the filter for the events of all JSON watches, open and new. Nil removes it.
func (h *HTTP) Filter(filter Filter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.filter = filter
}

var errCut = errors.New("cut by the relay")

// CutWatches breaks the matching open watches, of any format, and counts them. An HTTP/2 connection stays up.
func (h *HTTP) CutWatches(match Match) int {
	return h.eachWatch(match, func(w *watchBody) { w.end(ending{err: errCut}) })
}

// EndWatches ends the matching open watches cleanly, and counts them.
func (h *HTTP) EndWatches(match Match) int {
	return h.eachWatch(match, func(w *watchBody) { w.end(ending{err: io.EOF}) })
}

// FailWatches ends the matching open JSON watches with an ERROR event of that code, and counts them.
func (h *HTTP) FailWatches(match Match, code int) int {
	return h.eachWatch(match, func(w *watchBody) { w.end(ending{last: Status{Code: code}.Event(), err: io.EOF}) })
}

// SilenceWatches makes the matching open watches, of any format, send nothing more, not even their end.
// Their connections still answer pings, and new watches work. It counts them.
func (h *HTTP) SilenceWatches(match Match) int {
	return h.eachWatch(match, func(w *watchBody) { w.silent.Store(true) })
}

func (h *HTTP) eachWatch(match Match, act func(*watchBody)) (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for w := range h.watches {
		if w.ctx.Err() == nil && match(w.request) {
			act(w)
			count++
		}
	}
	return count
}

// tapWatch puts the body of an accepted watch under the relay's control.
func (h *HTTP) tapWatch(response *http.Response) error {
	request := response.Request.Context().Value(requestKey{}).(Request)
	if request.Verb != "watch" || response.StatusCode != http.StatusOK {
		return nil
	}
	w := &watchBody{
		relay: h, request: request, upstream: response.Body, pieces: make(chan piece, 4096),
		isJSON: strings.HasPrefix(response.Header.Get("Content-Type"), "application/json") && response.Header.Get("Content-Encoding") == "",
	}
	w.ctx, w.cancel = context.WithCancelCause(response.Request.Context())
	w.reading.Go(w.readAhead)
	response.Body, response.ContentLength = w, -1
	response.Header.Del("Content-Length")
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watches[w] = struct{}{}
	return nil
}

// watchBody reads ahead of its client, so that delaying one event doesn't hide when the next arrived.
type watchBody struct {
	relay    *HTTP
	request  Request
	upstream io.ReadCloser
	isJSON   bool

	ctx     context.Context
	cancel  context.CancelCauseFunc
	reading sync.WaitGroup
	pieces  chan piece
	silent  atomic.Bool

	// current is the part of a piece that Read has yet to hand out.
	current piece
}

// piece is a line of JSON, or some bytes of another format. An error follows its data.
type piece struct {
	data    []byte
	arrived time.Time
	err     error
}

// ending is how a test ended a watch.
type ending struct {
	last []byte
	err  error
}

func (e ending) Error() string { return e.err.Error() }

func (w *watchBody) end(e ending) { w.cancel(e) }

func (w *watchBody) readAhead() {
	reader := bufio.NewReader(w.upstream)
	for p := (piece{}); p.err == nil; {
		if w.isJSON {
			p.data, p.err = reader.ReadBytes('\n')
		} else {
			buffer := make([]byte, 16<<10)
			n, err := reader.Read(buffer)
			p.data, p.err = buffer[:n], err
		}
		p.arrived = time.Now()
		select {
		case w.pieces <- p:
		case <-w.ctx.Done():
			return
		}
	}
}

func (w *watchBody) Read(p []byte) (int, error) {
	for len(w.current.data) == 0 {
		if w.current.err != nil {
			return 0, w.current.err
		}
		w.current = w.next()
	}
	n := copy(p, w.current.data)
	w.current.data = w.current.data[n:]
	return n, nil
}

func (w *watchBody) next() (p piece) {
	select {
	case p = <-w.pieces:
		p = w.filtered(p)
	case <-w.ctx.Done():
	}
	if cause := context.Cause(w.ctx); cause != nil {
		end := ending{err: cause}
		errors.As(cause, &end)
		return piece{data: end.last, err: end.err}
	}
	if w.silent.Load() {
		return piece{}
	}
	return p
}

func (w *watchBody) filtered(p piece) piece {
	w.relay.mu.Lock()
	filter := w.relay.filter
	w.relay.mu.Unlock()
	event := Event{Request: w.request, Context: w.ctx, Arrived: p.arrived, Line: p.data}
	if filter == nil || !w.isJSON || json.Unmarshal(p.data, &event.Event) != nil {
		return p
	}
	filter(&event)
	p.data = event.Line
	if event.Cut {
		p.err = errCut
	}
	return p
}

func (w *watchBody) Close() error {
	w.cancel(nil)
	err := w.upstream.Close()
	w.reading.Wait()
	w.relay.mu.Lock()
	defer w.relay.mu.Unlock()
	delete(w.relay.watches, w)
	return err
}

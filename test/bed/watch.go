package bed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// The types of event.
const (
	Added    = "ADDED"
	Modified = "MODIFIED"
	Deleted  = "DELETED"
	Bookmark = "BOOKMARK"
	Error    = "ERROR"
)

// Event is one event of a JSON watch.
type Event struct {
	Type   string `json:"type"`
	Object Object `json:"object"`
}

// Code returns the status code of an ERROR event, and zero for any other.
func (e Event) Code() int {
	var status struct{ Code int }
	if e.Type != Error || json.Unmarshal(e.Object.Raw, &status) != nil {
		return 0
	}
	return status.Code
}

// EndsInitialEvents reports whether this is the closing bookmark of a streaming list.
func (e Event) EndsInitialEvents() bool {
	return e.Type == Bookmark && e.Object.Annotations["k8s.io/initial-events-end"] == "true"
}

func (e Event) String() string {
	if e.Type == Error {
		return fmt.Sprintf("ERROR %s", e.Object.Raw)
	}
	return e.Type + " " + e.Object.String()
}

// Watch is an open JSON watch. It reads only a little ahead, so one that isn't read from is a stalled consumer.
type Watch struct {
	// Response has the code and headers, and the body too if the watch was refused.
	*Response

	t      T
	cancel context.CancelFunc
	events chan Event
	// err is why the stream ended; it may be read once events is closed.
	err error
}

// Watch opens a watch, which must be accepted. It adds watch=true to a path that doesn't ask for a watch.
func (c *Client) Watch(path string) *Watch {
	c.t.Helper()
	w, err := c.TryWatch(path)
	Check(c.t, err)
	Check(c.t, w.Err())
	return w
}

// TryWatch is Watch for an answer of any status. A watch that was refused has no events.
func (c *Client) TryWatch(path string) (*Watch, error) {
	w, err := c.watch(c.t.Context(), path)
	if err == nil {
		c.t.Cleanup(w.Close)
	}
	return w, err
}

func (c *Client) watch(ctx context.Context, path string) (*Watch, error) {
	if !strings.Contains(path, "watch=") && !strings.Contains(path, "/watch/") {
		path = Query(path, "watch=true")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(Patience, cancel).Stop()
	response, err := c.Open(ctx, http.MethodGet, path, nil)
	if err != nil {
		cancel()
		return nil, err
	}
	w := &Watch{Response: headOf(response), t: c.t, cancel: cancel, events: make(chan Event, 1024)}
	if response.StatusCode != http.StatusOK {
		defer cancel()
		close(w.events)
		w.Response, err = readAll(response)
		return w, err
	}
	go w.read(response.Body)
	return w, nil
}

func (w *Watch) read(body io.ReadCloser) {
	defer close(w.events)
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var event Event
		if err := decoder.Decode(&event); err != nil {
			if !errors.Is(err, io.EOF) {
				w.err = err
			}
			return
		}
		w.events <- event
	}
}

// Close drops the watch, and any events that weren't read.
func (w *Watch) Close() {
	w.cancel()
	for open := true; open; {
		_, open = <-w.events
	}
}

// ErrQuiet says that no event came in time.
var ErrQuiet = errors.New("no event came")

// Poll waits a while for the next event. The error is ErrQuiet, io.EOF after a clean end, or what broke the stream.
func (w *Watch) Poll(limit time.Duration) (Event, error) {
	select {
	case event, open := <-w.events:
		switch {
		case open:
			return event, nil
		case w.err != nil:
			return Event{}, w.err
		}
		return Event{}, io.EOF
	case <-time.After(limit):
		return Event{}, ErrQuiet
	}
}

// Until returns the events, bookmarks included, up to and with the first for which last is true. That one must come.
func (w *Watch) Until(last func(Event) bool) []Event {
	w.t.Helper()
	events, err := w.collect(last)
	if err != nil {
		w.t.Fatalf("%s: %v, after %d events that end in %v", w.request, err, len(events), events[max(0, len(events)-10):])
	}
	return events
}

func (w *Watch) collect(last func(Event) bool) (events []Event, err error) {
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
		event, err := w.Poll(time.Until(deadline))
		if err != nil {
			return events, err
		}
		if events = append(events, event); last(event) {
			return events, nil
		}
	}
	return events, ErrQuiet
}

// Take returns the next n events that aren't bookmarks.
func (w *Watch) Take(n int) (events []Event) {
	w.t.Helper()
	if n > 0 {
		w.Until(func(event Event) bool {
			if event.Type != Bookmark {
				events = append(events, event)
			}
			return len(events) == n
		})
	}
	return events
}

// Next returns the next event that isn't a bookmark.
func (w *Watch) Next() Event {
	w.t.Helper()
	return w.Take(1)[0]
}

// Expect returns the next event that isn't a bookmark, which must have this type and name.
func (w *Watch) Expect(eventType, name string) Event {
	w.t.Helper()
	event := w.Next()
	if event.Type != eventType || event.Object.Name != name {
		w.t.Fatalf("%s: got %v, want %s %s", w.request, event, eventType, name)
	}
	return event
}

// Rest waits for the watch to end, as it must. It returns the remaining events, and what broke the stream unless it ended cleanly.
func (w *Watch) Rest() ([]Event, error) {
	w.t.Helper()
	events, err := w.collect(func(Event) bool { return false })
	if errors.Is(err, ErrQuiet) {
		w.t.Fatalf("%s is still open after %v and %d more events", w.request, Patience, len(events))
	}
	return events, w.err
}

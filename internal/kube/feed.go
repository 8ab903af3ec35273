package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// The ways that a watch ends with no fault.
var (
	// ErrOver is a watch that had its time, or was quiet for so long that it is best replaced.
	ErrOver = errors.New("the watch is over")
	// ErrEndedEarly is a clean end before the time. A balancer may do that; a changed CRD does.
	ErrEndedEarly = errors.New("the server ended the watch early")
)

const (
	// BookmarkTimeout is the shortest timeout that draws a bookmark:
	// the server sends one two seconds before the end, but none in a watch's first second.
	BookmarkTimeout = 3 * time.Second
	// Settled is how long a watch must last to count as contact. One that is refused in its body ends sooner.
	Settled = 500 * time.Millisecond
)

// longTimeout is for an ordinary watch. It varies, so that watches which began together drift apart.
// The next watch is also its consumer's next access check, which is due in ten minutes.
func longTimeout() time.Duration { return 9*time.Minute + rand.N(45*time.Second) }

// Feed is one request of a Watch.
type Feed struct {
	Encoding wire.Encoding
	Warnings []string
	Opened   time.Time

	position       *Position
	versionsRepeat bool
	timeout        time.Duration
	body           io.Closer
	events         *wire.EventReader
	unbind         func() bool
	// overlap is the version up to which the watch before this one has given the events, or zero.
	overlap uint64
}

// OpenFeed asks for a watch at a position, which the feed then moves. A zero timeout leaves it to the server.
func (c *CollectionClient) OpenFeed(ctx context.Context, from *Position, timeout time.Duration) (*Feed, error) {
	query := url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}}
	if resourceVersion := from.resumeAt(); resourceVersion != "" {
		query.Set("resourceVersion", resourceVersion)
	}
	if timeout > 0 {
		timeout = timeout.Truncate(time.Second)
		query.Set("timeoutSeconds", strconv.Itoa(int(timeout/time.Second)))
	}
	request := NewGet(ctx, c.Path(), c.queryWith(query), c.Accept)
	request.Close = from.headless // retires the connection, should it swallow this request too
	asked := time.Now()
	response, err := c.long().Do(request) //nolint:bodyclose // the feed owns it
	from.headless = errors.Is(err, ErrSilent)
	if err != nil {
		return nil, err
	}
	feed := &Feed{
		Warnings: response.Header.Values("Warning"), Opened: time.Now(),
		position: from, versionsRepeat: c.Traits().VersionsRepeat, body: response.Body,
	}
	// The server's clock started before its headers came.
	feed.timeout = timeout - feed.Opened.Sub(asked)
	// The transport keeps what it has received for a cancelled request, until its body is closed.
	feed.unbind = context.AfterFunc(ctx, func() { _ = response.Body.Close() })
	decoder, err := c.decoder(response.Header)
	feed.Encoding, feed.events = decoder.Encoding, decoder.Events(response.Body)
	if err != nil {
		feed.Close()
		return nil, err
	}
	return feed, nil
}

// Next returns the next event. An ERROR event comes as an *apierrors.StatusError.
func (f *Feed) Next() (wire.Event, error) {
	for {
		event, err := f.events.Next()
		switch {
		case errors.Is(err, ErrSilent):
			return event, fmt.Errorf("%w: %w", ErrOver, err)
		case errors.Is(err, io.EOF) && time.Since(f.Opened) >= f.timeout:
			return event, ErrOver
		case errors.Is(err, io.EOF):
			return event, ErrEndedEarly
		case err != nil:
			return event, err
		case event.Type == watch.Error:
			if event.Status.Code == 0 {
				event.Status.Code = http.StatusInternalServerError
			}
			return event, &apierrors.StatusError{ErrStatus: *event.Status}
		case !f.isRepeat(event) && f.position.advance(event, f.versionsRepeat):
			return event, nil
		}
	}
}

// isRepeat leaves the deletions that share the last version to the position, which knows their UIDs.
func (f *Feed) isRepeat(event wire.Event) bool {
	version := event.Object.Version
	return f.overlap > 0 && (version < f.overlap || version == f.overlap && f.position.Whole())
}

// Close ends the watch.
func (f *Feed) Close() {
	f.unbind()
	_ = f.body.Close()
	f.events.Close()
}

package bed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// Consumer lists a collection, watches from there, and does nothing but apply the events to a State.
// An event that State.Apply objects to fails the test.
type Consumer struct {
	client *Client
	path   string
	cancel context.CancelFunc
	done   sync.WaitGroup

	mu    sync.Mutex
	state *State
	stats ConsumerStats
}

// ConsumerStats is what has happened to a consumer.
type ConsumerStats struct {
	// Lists and Watches count those that succeeded, and Changes the events that were neither bookmarks nor errors.
	Lists, Watches, Changes int
	// Expired counts the 410s.
	Expired int
	// Ended is why its watch ended, and nil while one is open. It wraps io.EOF after a clean end with no ERROR.
	Ended error
}

var errExpired = errors.New("410 Gone")

// Consume starts a consumer that never reconnects, and returns when its watch is open. The path may have selectors.
func (c *Client) Consume(path string) *Consumer {
	c.t.Helper()
	return c.consume(path, func(_ context.Context, consumer *Consumer, w *Watch) { consumer.follow(w) })
}

// Reflect starts a consumer that behaves like an informer: it resumes a watch that ends, and lists again after a 410.
func (c *Client) Reflect(path string) *Consumer {
	c.t.Helper()
	return c.consume(path, func(ctx context.Context, consumer *Consumer, w *Watch) {
		for consumer.follow(w); Sleep(ctx, 200*time.Millisecond); {
			if errors.Is(consumer.Stats().Ended, errExpired) && consumer.list(ctx) != nil {
				continue
			}
			if w, err := consumer.watch(ctx); err == nil {
				consumer.follow(w)
			}
		}
	})
}

func (c *Client) consume(path string, run func(context.Context, *Consumer, *Watch)) *Consumer {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	consumer := &Consumer{client: c, path: path, cancel: cancel}
	c.t.Cleanup(consumer.Stop)
	Check(c.t, consumer.list(ctx))
	w, err := consumer.watch(ctx)
	Check(c.t, err)
	consumer.done.Go(func() { run(ctx, consumer, w) })
	return consumer
}

func (c *Consumer) list(ctx context.Context) error {
	response, err := c.client.try(ctx, http.MethodGet, c.path, nil)
	if err != nil {
		return err
	}
	var list List
	if err := cmp.Or(response.Err(), json.Unmarshal(response.Body, &list)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = NewState(list)
	c.stats.Lists++
	return nil
}

func (c *Consumer) watch(ctx context.Context) (*Watch, error) {
	// Only this goroutine writes the state.
	w, err := c.client.watch(ctx, Query(c.path, "allowWatchBookmarks=true&resourceVersion="+url.QueryEscape(c.state.Version)))
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil:
		c.stats.Ended = err
	case w.Err() != nil:
		c.endLocked(w.Code, w.Err())
	default:
		c.stats.Watches++
		c.stats.Ended = nil
	}
	return w, c.stats.Ended
}

func (c *Consumer) follow(w *Watch) {
	defer w.Close()
	for event := range w.events {
		if !c.apply(event) {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stats.Ended = fmt.Errorf("the watch ended: %w", cmp.Or(w.err, io.EOF))
}

// apply reports whether the watch goes on.
func (c *Consumer) apply(event Event) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if event.Type == Error {
		c.endLocked(event.Code(), errors.New(event.String()))
		return false
	}
	if event.Type != Bookmark {
		c.stats.Changes++
	}
	if err := c.state.Apply(event); err != nil {
		c.client.t.Errorf("consumer of %s: %v", c.path, err)
	}
	return true
}

func (c *Consumer) endLocked(code int, err error) {
	if code == http.StatusGone {
		c.stats.Expired++
		err = fmt.Errorf("%w: %w", errExpired, err)
	}
	c.stats.Ended = err
}

// Stop ends the consumer. It keeps its state.
func (c *Consumer) Stop() {
	c.cancel()
	c.done.Wait()
}

// Stats returns what has happened so far.
func (c *Consumer) Stats() ConsumerStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// Diff returns nil if the consumer holds the same names, UIDs and versions as a list.
func (c *Consumer) Diff(list List) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state.Diff(list)
}

// WaitConverged waits until the consumer has an open watch, and holds what the direct client lists.
func (c *Consumer) WaitConverged(direct *Client) {
	direct.t.Helper()
	Eventually(direct.t, func() error { return errors.Join(c.Diff(direct.List(c.path)), c.Stats().Ended) })
}

// WaitEnded waits until the consumer has no open watch, and returns what has happened to it.
func (c *Consumer) WaitEnded() (stats ConsumerStats) {
	c.client.t.Helper()
	WaitFor(c.client.t, "the watch of "+c.path+" has ended", true, func() bool {
		stats = c.Stats()
		return stats.Ended != nil
	})
	return stats
}

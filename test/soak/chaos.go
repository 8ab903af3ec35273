package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// chaos breaks things: proxy → sockets → requests → API server.
type chaos struct {
	ctx      context.Context
	random   *rand.Rand
	cluster  *bed.Cluster
	requests *relay.HTTP
	sockets  *relay.TCP
	// deck is the faults yet to come. Each comes once before any comes again.
	deck []int
}

// Each fault has ended when its function returns, but for the connections and watches that it left dead.
var faults = []struct {
	name   string
	strike func(*chaos)
}{
	{"server restart", func(c *chaos) { c.cluster.Restart() }},
	{"link restart", func(c *chaos) { c.sockets.Refuse(); c.linger(); c.sockets.Heal() }},
	{"link hang", func(c *chaos) { c.sockets.Hang(); c.linger(); c.sockets.Heal() }},
	{"freeze", func(c *chaos) { c.sockets.Freeze() }},
	{"connection cut", func(c *chaos) { c.sockets.Cut() }},
	{"watch cut", func(c *chaos) { c.requests.CutWatches(relay.Any) }},
	{"watch end", func(c *chaos) { c.requests.EndWatches(relay.Any) }},
	{"silence", func(c *chaos) { c.requests.SilenceWatches(relay.Any) }},
	{"410", func(c *chaos) { c.interrupt(relay.AnswerEvent(relay.Watches(""), http.StatusGone)) }},
	{"404", func(c *chaos) { c.interrupt(relay.Answer(relay.Resource(""), http.StatusNotFound)) }},
	{"429", func(c *chaos) {
		c.interrupt(relay.Handle(relay.Any, relay.Status{Code: http.StatusTooManyRequests, RetryAfter: 1}))
	}},
	{"503", func(c *chaos) { c.interrupt(relay.Answer(relay.Any, http.StatusServiceUnavailable)) }},
}

// strikeFor brings on one fault after another, and names them.
func (c *chaos) strikeFor(length time.Duration) string {
	defer c.requests.Forget() // or the relay's record would grow for as long as the run
	var names []string
	for end := time.Now().Add(length); len(names) == 0 || time.Now().Before(end) && c.ctx.Err() == nil; c.linger() {
		if len(c.deck) == 0 {
			c.deck = c.random.Perm(len(faults))
		}
		fault := faults[c.deck[0]]
		c.deck, names = c.deck[1:], append(names, fault.name)
		fault.strike(c)
	}
	return strings.Join(names, ", ")
}

func (c *chaos) linger() {
	bed.Sleep(c.ctx, 500*time.Millisecond+time.Duration(c.random.Int64N(int64(4*time.Second))))
}

func (c *chaos) interrupt(answer relay.Middleware) {
	c.requests.Use(answer)
	c.requests.CutWatches(relay.Any)
	c.linger()
	c.requests.Use()
}

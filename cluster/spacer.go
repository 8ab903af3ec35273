package cluster

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// dialSpacing lets one connection be made, and take the next hundred requests, before another is begun.
	dialSpacing = 50 * time.Millisecond
	// maxDialWait keeps a server that allows few streams on a connection from slowing a burst down by more.
	maxDialWait = 2 * time.Second
)

// errNotNeeded reaches no caller, since the request that the dial was for has a connection or has ended.
var errNotNeeded = errors.New("the connection is no longer needed")

// spacer keeps a burst of requests from costing the server a TLS handshake each. When its HTTP/2 connections
// are full, net/http dials for every request that waits, although the first new connection can take many of them.
//
// The pool of x/net/http2 dials once for a burst, but only in a Transport of its own. That is deprecated, and has
// neither HTTP/1.1 nor forward proxies.
type spacer struct {
	next  func(ctx context.Context, network, address string) (net.Conn, error)
	turns *rate.Limiter
	// multiplexed is set while the server is known to answer over HTTP/2.
	multiplexed atomic.Bool
}

// waitingKey is the context key of a request's *atomic.Bool, which is set while it waits for a connection.
type waitingKey struct{}

func newSpacer(d *dialer) *spacer {
	return &spacer{next: d.dial, turns: rate.NewLimiter(rate.Every(dialSpacing), 1)}
}

// send makes a request whose dials can tell whether it still waits for them.
func (s *spacer) send(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	waiting := new(atomic.Bool)
	defer waiting.Store(false)
	ctx := httptrace.WithClientTrace(context.WithValue(request.Context(), waitingKey{}, waiting), &httptrace.ClientTrace{
		GetConn: func(string) { waiting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { waiting.Store(false) },
	})
	response, err := send(request.WithContext(ctx))
	if err == nil {
		s.multiplexed.Store(response.ProtoMajor == 2)
	}
	return response, err
}

func (s *spacer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	waiting, _ := ctx.Value(waitingKey{}).(*atomic.Bool)
	for began := time.Now(); s.multiplexed.Load() && waiting != nil; time.Sleep(dialSpacing) {
		if !waiting.Load() {
			return nil, errNotNeeded
		}
		if s.turns.Allow() || time.Since(began) > maxDialWait {
			break
		}
	}
	conn, err := s.next(ctx, network, address)
	if err != nil {
		s.multiplexed.Store(false) // no connection is coming, so the others must find that out at once
	}
	return conn, err
}

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	watchNew  = "?watch=true&resourceVersion=0&sendInitialEvents=false&resourceVersionMatch=NotOlderThan"
	withState = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
)

// habits are the ways to make the proxy hold memory. Each count is for one MiB of the pod.
// Nobody reads an answer, so most of them would fill the pod by themselves.
var habits = []struct {
	name string
	run  func(*offender)
}{
	{"watches without end", func(o *offender) { o.repeat(40, func(int) { o.get(o.shared, o.quiet+watchNew) }) }},
	{"watches on connections of their own", func(o *offender) { o.repeat(8, func(int) { o.get(o.connect(), o.busy+watchNew) }) }},
	{"connections that send nothing", func(o *offender) {
		const prefaceAndSettings = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
		o.repeat(8, func(int) { o.dialAndSay("h2", prefaceAndSettings) })
	}},
	{"selectors of 60 KB", func(o *offender) {
		terms := make([]string, 7000)
		for i := range terms {
			terms[i] = fmt.Sprintf("k%d!=v", i)
		}
		long := o.quiet + watchNew + "&labelSelector=" + url.QueryEscape(strings.Join(terms, ","))
		o.repeat(1, func(i int) { o.get(o.shared, fmt.Sprint(long, i)) })
	}},
	{"headers of 200 KB", func(o *offender) {
		padding := filler(200_000)
		o.repeat(3, func(int) { o.get(o.shared, o.quiet+watchNew, "X-Padding", padding) })
	}},
	{"writes of 1 MB that are refused", func(o *offender) { o.writes(o.user.Token) }},
	{"writes of 1 MB with made-up tokens", func(o *offender) { o.writes("") }},
	{"uploads that stall", func(o *offender) {
		start := make([]byte, 900_000)
		o.atOnce(1, func(int) {
			rest, _ := io.Pipe()
			context.AfterFunc(o.ctx, func() { _ = rest.Close() })
			o.send(o.shared, http.MethodPost, o.quiet, struct {
				io.Reader
				io.Closer
			}{io.MultiReader(bytes.NewReader(start), rest), rest}, 1e6)
		})
	}},
	{"large lists from the cache", func(o *offender) {
		o.atOnce(2, func(int) { o.get(o.connect(), o.large+"?resourceVersion=0", "Accept-Encoding", "gzip") })
	}},
	{"small lists from the cache", func(o *offender) { o.repeat(6, func(int) { o.get(o.shared, o.small+"?resourceVersion=0") }) }},
	{"large objects from the cache", func(o *offender) {
		o.atOnce(3, func(i int) { o.get(o.shared, o.large+"/"+objectName(i%40)+"?resourceVersion=0") })
	}},
	{"forwarded lists", func(o *offender) { o.repeat(1, func(int) { o.get(o.shared, o.secrets+"?resourceVersion=0") }) }},
	{"forwarded lists that drop managedFields", func(o *offender) {
		o.atOnce(0.5, func(int) {
			o.get(o.shared, o.secrets+"?resourceVersion=0", "Accept", "application/json;drop=metadata.managedFields")
		})
	}},
	{"streaming lists", func(o *offender) {
		o.atOnce(4, func(int) { o.get(o.shared, o.busy+withState, "Accept-Encoding", "gzip") })
	}},
	{"dedicated watches of large objects", func(o *offender) { o.repeat(1, func(int) { o.get(o.shared, o.secrets+watchNew) }) }},
	{"forwarded watches", func(o *offender) { o.repeat(1, func(int) { o.get(o.shared, o.busy+watchNew+"&pretty=false") }) }},
	{"WebSockets", func(o *offender) { o.repeat(1, func(int) { o.dialSocket(o.busy + watchNew) }) }},
	{"headers that never end", func(o *offender) {
		start := "GET / HTTP/1.1\r\nHost: a\r\nX-Padding: " + filler(250_000)
		o.repeat(4, func(int) { o.dialAndSay("http/1.1", start) })
	}},
	{"tunnels that are relayed", func(o *offender) { o.repeat(16, func(int) { o.dialRelay() }) }},
	{"lists of the fleet", func(o *offender) {
		token := o.fleetToken(o.user).Token
		o.atOnce(0.5, func(int) { o.get(o.shared, inFleet+"?resourceVersion=0", "Authorization", "Bearer "+token) })
	}},
	{"watches of the fleet with headers of 200 KB", func(o *offender) {
		token, padding := o.fleetToken(o.user).Token, filler(200_000)
		o.repeat(5, func(int) {
			o.get(o.shared, "/k8s/clusters/*"+o.quiet+"?watch=true", "Authorization", "Bearer "+token, "X-Padding", padding)
		})
	}},
	{"watches of the fleet, on large objects that change", func(o *offender) {
		token := o.fleetToken(o.user).Token
		o.repeat(1, func(i int) {
			o.get(o.shared, "/k8s/clusters/*"+[]string{o.busy, o.secrets}[i%2]+"?watch=true", "Authorization", "Bearer "+token)
		})
	}},
	{"lists of a view, in protobuf", func(o *offender) {
		o.atOnce(0.5, func(int) { o.get(o.shared, inView, "Accept", asProtobuf.accept) })
	}},
	{"protobuf lists that drop managedFields", func(o *offender) {
		o.atOnce(0.5, func(int) {
			o.get(o.shared, o.secrets+"?resourceVersion=0", "Accept", asProtobuf.accept+";drop=metadata.managedFields")
		})
	}},
}

// offender is one careless user. All that it has opened ends with ctx.
type offender struct {
	scene
	ctx     context.Context
	user    bed.User
	shared  *http.Transport
	pending sync.WaitGroup

	sent, served, refused atomic.Int64
	unexpected            atomic.Value
}

func (s scene) newOffender(ctx context.Context, user bed.User) *offender {
	o := &offender{scene: s, ctx: ctx, user: user}
	o.shared = s.proxy.Transport(s.t, user, bed.HTTP2)
	o.shared.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 4 << 10}
	o.get(o.shared, s.quiet) // so that a burst finds a connection
	o.sent.Store(0)
	o.served.Store(0)
	return o
}

// connect returns a transport that has no connection yet.
func (o *offender) connect() *http.Transport {
	transport := o.shared.Clone()
	o.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

func (o *offender) summary() string {
	return fmt.Sprintf("%5d sent, %5d answered, %5d told to retry", o.sent.Load(), o.served.Load(), o.refused.Load())
}

// repeat has a few requests under way at a time, and stops once many have been refused.
func (o *offender) repeat(perMiB float64, do func(i int)) {
	o.together(int(perMiB*o.proxy.limit), 8, func(i int) error {
		if o.refused.Load() < 100 {
			do(i)
		}
		return nil
	})
}

// atOnce doesn't wait for the answers.
func (o *offender) atOnce(perMiB float64, do func(i int)) {
	for i := range int(perMiB * o.proxy.limit) {
		o.pending.Go(func() { do(i) })
	}
}

func (o *offender) writes(token string) {
	body := make([]byte, 1e6)
	o.atOnce(1, func(i int) {
		bearer := token
		if token == "" {
			bearer = fmt.Sprint("made-up-", i)
		}
		o.send(o.connect(), http.MethodPost, o.quiet, bytes.NewReader(body), 1e6, "Authorization", "Bearer "+bearer)
	})
}

func (o *offender) get(through *http.Transport, path string, header ...string) {
	o.send(through, http.MethodGet, path, nil, 0, header...)
}

func (o *offender) send(through *http.Transport, method, path string, body io.Reader, length int64, header ...string) {
	request, err := http.NewRequestWithContext(o.ctx, method, o.proxy.URL+path, body)
	bed.Check(o.t, err)
	request.ContentLength = length
	request.Header.Set("Authorization", "Bearer "+o.user.Token)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	o.sent.Add(1)
	if response, err := through.RoundTrip(request); err == nil { // the careless may be cut off
		o.note(response, method)
		context.AfterFunc(o.ctx, func() { _ = response.Body.Close() })
	}
}

func (o *offender) note(response *http.Response, method string) {
	switch code := response.StatusCode; {
	case code == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "":
		o.refused.Add(1)
	case code <= http.StatusOK, method == http.MethodPost && (code == http.StatusUnauthorized || code == http.StatusForbidden):
		o.served.Add(1)
	default:
		text, _ := io.ReadAll(io.LimitReader(response.Body, 400))
		o.unexpected.Store(response.Status + " " + string(text))
	}
}

func (o *offender) dialAndSay(protocol, text string) {
	config := o.shared.TLSClientConfig.Clone()
	config.NextProtos = []string{protocol}
	o.sent.Add(1)
	if conn, err := (&tls.Dialer{Config: config}).DialContext(o.ctx, "tcp", o.proxy.Address()); err == nil {
		context.AfterFunc(o.ctx, func() { _ = conn.Close() })
		_, _ = io.WriteString(conn, text)
	}
}

// dialRelay trusts only the cluster, so the proxy passes its tunnel through. One that has no room is closed.
func (o *offender) dialRelay() {
	cluster := o.cluster.Endpoint
	cluster.ProxyURL = o.proxy.ConnectURL
	request, err := http.NewRequestWithContext(o.ctx, http.MethodGet, cluster.URL+"/livez/ping", nil)
	bed.Check(o.t, err)
	transport := cluster.Transport(o.t, o.user, bed.HTTP1)
	context.AfterFunc(o.ctx, transport.CloseIdleConnections)
	o.sent.Add(1)
	response, err := transport.RoundTrip(request)
	if err != nil {
		o.refused.Add(1)
		return
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body) // so that the tunnel stays open
	o.served.Add(1)
}

func (o *offender) dialSocket(path string) {
	config := o.shared.TLSClientConfig.Clone()
	config.NextProtos = nil
	sockets := websocket.Dialer{TLSClientConfig: config, HandshakeTimeout: time.Minute}
	o.sent.Add(1)
	conn, response, err := sockets.DialContext(o.ctx, strings.Replace(o.proxy.URL, "https", "wss", 1)+path,
		http.Header{"Authorization": {"Bearer " + o.user.Token}})
	if response != nil {
		o.note(response, http.MethodGet)
		_ = response.Body.Close()
	}
	if err == nil {
		context.AfterFunc(o.ctx, func() { _ = conn.Close() })
	}
}

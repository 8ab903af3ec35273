package cluster

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
)

func TestABurstOfRequestsCostsFewConnections(t *testing.T) {
	const requests, streams = 500, 100
	var arrived sync.WaitGroup
	arrived.Add(requests)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/held" {
			arrived.Done()
			arrived.Wait()
		}
		_, _ = io.WriteString(w, r.Proto)
	}))
	var connections atomic.Int64
	server.EnableHTTP2, server.Config.HTTP2 = true, &http.HTTP2Config{MaxConcurrentStreams: streams}
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	t.Cleanup(server.Close)
	c := open(t, &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, Options{})
	expect(t, ask(c.AsProxy(), request(t, "GET", "/", "")), "HTTP/2.0")

	var burst sync.WaitGroup
	for range requests {
		held := request(t, "GET", "/held", "")
		burst.Go(func() { expect(t, ask(c.AsProxy(), held), "HTTP/2.0") })
	}
	burst.Wait()
	if got := connections.Load(); got > requests/10 {
		t.Errorf("%d requests at once, %d to a connection, made %d connections", requests, streams, got)
	}
}

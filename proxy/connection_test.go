package proxy

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func dialHTTP1(t *testing.T, client *http.Client, url string) net.Conn {
	config := client.Transport.(*http.Transport).TLSClientConfig.Clone()
	config.NextProtos = nil
	conn, err := (&tls.Dialer{Config: config}).DialContext(t.Context(), "tcp", strings.TrimPrefix(url, "https://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

const paddingBytes = 200 << 10

var halfARequest = "GET /api/v1/nodes/a HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer token\r\nX-Padding: " +
	strings.Repeat("x", paddingBytes)

func TestHeadersAreChargedFromBeforeTheirEndUntilTheirRequests(t *testing.T) {
	r := newRigWith(t, withRoom(12<<20), endless)
	client, url := r.serve()
	conn, open := dialHTTP1(t, client, url), r.common.memory.Open
	_, _ = io.WriteString(conn, halfARequest)
	waitFor(t, "the headers are charged", func() bool { return open.Bytes() > 3*paddingBytes })
	_, _ = io.WriteString(conn, "\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("got %v, %v", response, err)
	}
	defer response.Body.Close()
	waitFor(t, "only the connection is charged", func() bool { return open.Bytes() == connectionBytes })
	_ = conn.Close()
	waitFor(t, "nothing is charged", func() bool { return open.Bytes() == 0 })
}

func TestHeadersThatNeverEndAreCutOffAndKeepNobodyOut(t *testing.T) {
	t.Parallel()
	const count, room = 40, 6 << 20
	r := newRigWith(t, withRoom(room), endless)
	client, url := r.serve()
	var cut atomic.Int64
	for range count {
		conn := dialHTTP1(t, client, url)
		go func() {
			_, _ = io.WriteString(conn, halfARequest)
			_, _ = conn.Read(make([]byte, 1))
			cut.Add(1)
		}()
	}
	waitFor(t, "those that don't fit are cut off", func() bool { return (count-cut.Load())*3*paddingBytes < room })
	if code := sendAs(t, client, "polite", http.MethodGet, url+"/api/v1/nodes/a", nil).StatusCode; code != http.StatusOK {
		t.Errorf("a newcomer got %d", code)
	}
}

// framed is a connection on which each read is one frame.
type framed struct{ net.Conn }

func (framed) Read(p []byte) (int, error) { return len(p), nil }
func (framed) Close() error               { return nil }
func (framed) RemoteAddr() net.Addr       { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func TestPingsBodiesAndRelayedBytesAreNotTakenForHeaders(t *testing.T) {
	r := newRigWith(t, withRoom(12<<20), endless)
	for name, each := range map[string]struct {
		begin     func(*connection)
		frame     int
		isCharged bool
	}{
		"pings beside a watch":   {func(c *connection) { c.begin(false) }, 39, false},
		"headers beside a watch": {func(c *connection) { c.begin(false) }, 1000, true},
		"headers that trickle":   {func(*connection) {}, 39, true},
		"a body":                 {func(c *connection) { c.begin(true) }, 1000, false},
		"a relay":                {func(c *connection) { c.ChargeRelay(0) }, 1000, false},
	} {
		c := r.common.openConnection(framed{})
		each.begin(c)
		for range 1000 {
			_, _ = c.Read(make([]byte, each.frame))
		}
		if more := r.common.memory.Open.Bytes() - connectionBytes; (more > 0) != each.isCharged {
			t.Errorf("%s: %d bytes were charged", name, more)
		}
		_ = c.Close()
	}
}

func TestRelaysAreRefusedPastTheirClientsShareAndKeepNobodyOut(t *testing.T) {
	const room, relayBytes = 6 << 20, 100 << 10
	r := newRigWith(t, withRoom(room), endless)
	count := 0
	for ; count < 1000; count++ {
		c := r.common.openConnection(framed{})
		if !c.ChargeRelay(relayBytes) {
			_ = c.Close()
			break
		}
	}
	if held := count * (relayBytes + connectionBytes); held < room/2 || held > room*2/3 {
		t.Errorf("%d relays fit", count)
	}
	if answer, _ := r.get("/api/v1/nodes/a"); answer.Code != http.StatusOK {
		t.Errorf("a request got %d", answer.Code)
	}
}

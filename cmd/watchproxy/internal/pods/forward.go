package pods

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// maxErrorBytes is far above what a kubelet says of a port that it can't reach.
const maxErrorBytes = 4 << 10

// kubeletError is what a kubelet has said of a port.
type kubeletError string

func (e kubeletError) Error() string { return string(e) }

// portTransport sends every request to one port of a pod.
type portTransport struct{ *http.Transport }

func newPortTransport(config *rest.Config, target *url.URL, port uint16) portTransport {
	return portTransport{&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return forward(config, target, port)
	}}}
}

// RoundTrip leaves out the names of its own functions that net/http puts before a kubelet's words.
func (t portTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.Transport.RoundTrip(request)
	if said, ok := errors.AsType[kubeletError](err); ok {
		return nil, said
	}
	return response, err
}

// newDialer tries a WebSocket and then SPDY, as kubectl does.
func newDialer(config *rest.Config, target *url.URL) (httpstream.Dialer, error) {
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, config)
	if err != nil {
		return nil, err
	}
	return portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}), nil
}

// forward connects to a port of a pod. Unlike a portforward.PortForwarder it opens no local port, at which other
// users of this machine could read the status, and it returns the kubelet's error instead of logging it.
func forward(config *rest.Config, target *url.URL, port uint16) (net.Conn, error) {
	dialer, err := newDialer(config, target)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, fmt.Errorf("can't port-forward: %w", err)
	}
	open := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return tunnel.CreateStream(headers)
	}
	failures, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, errors.Join(err, tunnel.Close())
	}
	_ = failures.Close() // only for writing
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, errors.Join(err, tunnel.Close())
	}
	c := &forwarded{data: data, tunnel: tunnel, failed: make(chan struct{})}
	go c.readFailure(failures) // until the tunnel closes
	return c, nil
}

// forwarded is a connection for an http.Transport, which uses neither its addresses nor its deadlines.
type forwarded struct {
	data   httpstream.Stream
	tunnel httpstream.Connection
	// failure is what the kubelet has said, if anything, by the time that failed is closed.
	failure []byte
	failed  chan struct{}
}

func (c *forwarded) readFailure(from io.Reader) {
	defer close(c.failed)
	c.failure, _ = io.ReadAll(io.LimitReader(from, maxErrorBytes))
}

func (c *forwarded) Read(p []byte) (int, error) {
	n, err := c.data.Read(p)
	return n, c.explained(err)
}

func (c *forwarded) Write(p []byte) (int, error) {
	n, err := c.data.Write(p)
	return n, c.explained(err)
}

func (c *forwarded) explained(err error) error {
	if err != nil {
		if <-c.failed; len(c.failure) > 0 {
			return kubeletError(c.failure)
		}
	}
	return err
}

func (c *forwarded) Close() error {
	_ = c.data.Reset() // or else what is unread would block the tunnel
	return c.tunnel.Close()
}

func (*forwarded) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*forwarded) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*forwarded) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*forwarded) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*forwarded) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

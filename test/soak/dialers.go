package main

import (
	"io"
	"net/http"
	"strings"

	"github.com/gorilla/websocket"

	"github.com/watchproxy/watchproxy/test/bed"
)

// dialer opens a watch, and returns its events as bytes.
type dialer func(f format, path string) (io.ReadCloser, error)

func headerFor(f format) http.Header {
	return http.Header{"Authorization": {"Bearer " + bed.Admin.Token}, "Accept": {f.accept}}
}

func socketDialer(proxy *pod) dialer {
	sockets := websocket.Dialer{TLSClientConfig: proxy.TLS(proxy.t, bed.Admin)}
	return func(f format, path string) (io.ReadCloser, error) {
		conn, response, err := sockets.Dial(strings.Replace(proxy.URL, "https", "wss", 1)+path+f.query, headerFor(f))
		if err != nil {
			return nil, err
		}
		response.Body.Close()
		return struct {
			io.Reader
			io.Closer
		}{websocket.JoinMessages(conn, ""), conn}, nil
	}
}

// narrowDialer's watches have an HTTP/2 window of 64 KiB.
func narrowDialer(proxy *pod) dialer {
	transport := proxy.Transport(proxy.t, bed.Admin, bed.HTTP2)
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	return func(f format, path string) (io.ReadCloser, error) {
		request, err := http.NewRequestWithContext(proxy.t.Context(), http.MethodGet, proxy.URL+path+f.query, nil)
		if err != nil {
			return nil, err
		}
		request.Header = headerFor(f)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		return response.Body, nil
	}
}

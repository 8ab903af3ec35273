package tunnel

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/proxy"
)

// dialTimeout is client-go's, so a relay never gives up before its client would have.
const dialTimeout = 30 * time.Second

// dial connects to an address, through a forward proxy unless that is nil. As in client-go, an https one is checked
// against the cluster's CA, if there is one.
func dial(ctx context.Context, address string, through *url.URL, ca []byte) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	switch {
	case through == nil:
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	case through.Scheme == "http" || through.Scheme == "https":
		conn, _, err := connect(ctx, address, through, ca)
		return conn, err
	}
	socks, err := proxy.FromURL(through, proxy.Direct)
	if err != nil {
		return nil, err
	}
	return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
}

// Ask opens a tunnel by a proxy URL and closes it. It reports whether the proxy follows the Secret of the URL's tag.
func Ask(ctx context.Context, address string, through *url.URL) (follows bool, err error) {
	conn, header, err := connect(ctx, address, through, nil)
	if err != nil {
		return false, err
	}
	return header.Get(FollowedHeader) != "", conn.Close()
}

func connect(ctx context.Context, address string, through *url.URL, ca []byte) (net.Conn, http.Header, error) {
	conn, err := dialProxy(ctx, through, ca)
	if err != nil {
		return nil, nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user := through.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
		request.Header = http.Header{"Proxy-Authorization": request.Header["Authorization"]}
	}
	reader := bufio.NewReader(conn)
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(reader, request) //nolint:bodyclose // its body is the tunnel
	}
	switch {
	case !keep():
		err = context.Cause(ctx)
	case err == nil && response.StatusCode == http.StatusOK:
		early, _ := reader.Peek(reader.Buffered())
		return &prefixed{conn, early}, response.Header, nil
	case err == nil:
		err = fmt.Errorf("%s answers CONNECT with %s", through.Host, response.Status)
	}
	_ = conn.Close()
	return nil, nil, err
}

func dialProxy(ctx context.Context, through *url.URL, ca []byte) (net.Conn, error) {
	if through.Scheme == "http" {
		return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(through.Hostname(), cmp.Or(through.Port(), "80")))
	}
	secure := tls.Dialer{Config: &tls.Config{MinVersion: tls.VersionTLS12}}
	if len(ca) > 0 {
		secure.Config.RootCAs = x509.NewCertPool()
		secure.Config.RootCAs.AppendCertsFromPEM(ca)
	}
	return secure.DialContext(ctx, "tcp", AddressOf(through))
}

package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

type listener struct {
	net.Listener
	// host is as the user wrote it: a name, an address or nothing.
	host string
	ip   net.IP
	port int
}

type listeners struct {
	api, admin *listener
	// probe and connect are nil unless they were asked for.
	probe, connect *listener
}

// listen returns what it has opened, even with an error.
func listen(o *config.Options) (l listeners, err error) {
	if o.ConnectOthers && !isLoopback(o.ConnectListen) {
		return l, errors.New("connect-others relays to any address, so connect-listen must be on loopback, such as 127.0.0.1:7446")
	}
	if l.api, err = bind("--listen", o.Listen); err != nil {
		return l, err
	}
	if o.ConnectListen != "" {
		l.connect, err = bind("--connect-listen", o.ConnectListen)
		if err != nil {
			return l, err
		}
	}
	if l.admin, err = bind("--admin-listen", o.AdminListen); err != nil || o.ProbeListen == "" {
		return l, err
	}
	l.probe, err = bind("--probe-listen", o.ProbeListen)
	return l, err
}

func isLoopback(address string) bool {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	return err == nil && resolved.IP.IsLoopback()
}

func bind(flag, address string) (*listener, error) {
	opened, err := net.Listen("tcp", address)
	if err != nil {
		cause := cmp.Or(errors.Unwrap(err), err)
		return nil, fmt.Errorf("can't listen on %s: %w; choose another address with %s", address, cause, flag)
	}
	host, _, _ := net.SplitHostPort(address)
	bound := opened.Addr().(*net.TCPAddr)
	return &listener{Listener: opened, host: host, ip: bound.IP, port: bound.Port}, nil
}

func (l listeners) close() {
	for _, each := range []*listener{l.api, l.admin, l.probe, l.connect} {
		if each != nil {
			_ = each.Close()
		}
	}
}

func (l *listener) onLoopback() bool { return l.ip.IsLoopback() }

// isAt reports whether a server URL plainly leads to this listener. It asks no DNS;
// a loop under another name is caught by the mark that each upstream request carries.
func (l *listener) isAt(server string) bool {
	if !strings.Contains(server, "://") {
		server = "https://" + server
	}
	u, err := url.Parse(server)
	defaultPorts := map[string]string{"https": "443", "http": "80"}
	if err != nil || cmp.Or(u.Port(), defaultPorts[u.Scheme]) != strconv.Itoa(l.port) {
		return false
	}
	ip := net.ParseIP(u.Hostname())
	if strings.EqualFold(u.Hostname(), "localhost") || ip.IsUnspecified() {
		ip = net.IPv4(127, 0, 0, 1)
	}
	if !l.ip.IsUnspecified() {
		return ip.Equal(l.ip) || strings.EqualFold(u.Hostname(), l.host)
	}
	local, _ := net.InterfaceAddrs() // without them, loopback is still recognised
	return ip.IsLoopback() || slices.ContainsFunc(local, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

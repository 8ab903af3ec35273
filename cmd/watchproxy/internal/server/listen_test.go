package server

import (
	"net"
	"testing"
)

func TestAServerURLThatLeadsBackIsRecognised(t *testing.T) {
	loopback := &listener{host: "127.0.0.1", ip: net.IPv4(127, 0, 0, 1), port: 7443}
	everywhere := &listener{ip: net.IPv6unspecified, port: 443}
	for _, c := range []struct {
		listener *listener
		server   string
		want     bool
	}{
		{loopback, "https://127.0.0.1:7443/k8s/clusters/prod", true},
		{loopback, "https://LocalHost:7443", true},
		{loopback, "127.0.0.1:7443", true},
		{loopback, "https://127.0.0.1:6443", false},
		{loopback, "https://127.0.0.2:7443", false},
		{everywhere, "https://[::1]", true},
		{everywhere, "https://192.0.2.1", false},
		{everywhere, "https://cluster.example.com", false},
	} {
		if got := c.listener.isAt(c.server); got != c.want {
			t.Errorf("%s: got %v", c.server, got)
		}
	}
}

// Package kubelet stands in for a node's kubelet, so that a real API server has somewhere to send exec, logs
// and port-forward.
package kubelet

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"

	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/watchproxy/watchproxy/test/bed"
)

// StartNode creates a node whose kubelet is the handler.
func StartNode(t bed.T, cluster *bed.Cluster, name string, handler http.Handler) {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cluster.ServingCA.Serving(t).TLS(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)

	bed.NewClient(t, cluster.Endpoint, bed.Admin).Create("/api/v1/nodes", bed.Map{"metadata": bed.Map{"name": name}, "status": bed.Map{
		"addresses":       []bed.Map{{"type": "InternalIP", "address": "127.0.0.1"}},
		"daemonEndpoints": bed.Map{"kubeletEndpoint": bed.Map{"Port": server.Listener.Addr().(*net.TCPAddr).Port}},
	}})
}

// WithStreams upgrades to SPDY, and calls serve with the first n streams, by their type.
func WithStreams(w http.ResponseWriter, r *http.Request, protocol string, n int, serve func(map[string]httpstream.Stream)) {
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, n)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			opened <- stream
		}()
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	streams := map[string]httpstream.Stream{}
	for len(streams) < n {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get("streamType")] = stream
		case <-conn.CloseChan():
			return
		}
	}
	serve(streams)
	for _, stream := range streams {
		stream.Close()
	}
	<-conn.CloseChan() // to close first could drop what the client has yet to read
}

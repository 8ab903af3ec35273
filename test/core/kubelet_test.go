package core_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	podName  = "echo"
	exitCode = 7
	farewell = "the input has ended"
)

// startPod creates a running pod, on a node whose kubelet is a stub: a command or a port gives
// back what it is sent, and the log has the lines of the channel. It returns the pod's path.
func (f *fixture) startPod() (path string, log chan<- string) {
	lines, mux := make(chan string), http.NewServeMux()
	mux.HandleFunc("/exec/", serveExec)
	mux.HandleFunc("/portForward/", servePort)
	mux.HandleFunc("/containerLogs/", func(w http.ResponseWriter, r *http.Request) { serveLog(f.t, w, r, lines) })
	kubelet := httptest.NewUnstartedServer(mux)
	kubelet.TLS = &tls.Config{Certificates: []tls.Certificate{f.ServingCA.Serving(f.t).TLS(f.t)}}
	kubelet.StartTLS()
	f.t.Cleanup(kubelet.Close)

	f.admin.Create("/api/v1/nodes", named(f.namespace).With(bed.Map{"status": bed.Map{
		"addresses":       []bed.Map{{"type": "InternalIP", "address": "127.0.0.1"}},
		"daemonEndpoints": bed.Map{"kubeletEndpoint": bed.Map{"Port": kubelet.Listener.Addr().(*net.TCPAddr).Port}},
	}}))
	pods := bed.Collection("v1", "pods", f.namespace)
	f.admin.Create(pods, named(podName).With(bed.Map{"spec": bed.Map{"nodeName": f.namespace, "containers": []bed.Map{{"name": "main", "image": "none"}}}}))
	f.admin.Patch(pods+"/"+podName+"/status", bed.Map{"status": bed.Map{"phase": "Running"}})
	return pods + "/" + podName, lines
}

func serveLog(t *testing.T, w http.ResponseWriter, r *http.Request, lines <-chan string) {
	for line, open := "started", true; open; {
		fmt.Fprintln(w, line)
		_ = http.NewResponseController(w).Flush()
		select {
		case line, open = <-lines:
		case <-r.Context().Done():
			return
		case <-t.Context().Done():
			return
		}
	}
}

// withStreams upgrades to SPDY, and calls serve with the first n streams, by their type.
func withStreams(w http.ResponseWriter, r *http.Request, protocol string, n int, serve func(map[string]httpstream.Stream)) {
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

func serveExec(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("command") != "cat" {
		http.Error(w, "no such command", http.StatusNotFound)
		return
	}
	withStreams(w, r, "v4.channel.k8s.io", 4, func(streams map[string]httpstream.Stream) {
		_, _ = io.Copy(streams["stdout"], streams["stdin"])
		fmt.Fprintln(streams["stderr"], farewell)
		fmt.Fprintf(streams["error"], `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"%d"}]}}`, exitCode)
	})
}

func servePort(w http.ResponseWriter, r *http.Request) {
	withStreams(w, r, "portforward.k8s.io", 2, func(streams map[string]httpstream.Stream) {
		_, _ = io.Copy(streams["data"], streams["data"])
		fmt.Fprint(streams["data"], farewell)
	})
}

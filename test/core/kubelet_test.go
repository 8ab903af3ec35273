package core_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"k8s.io/streaming/pkg/httpstream"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/kubelet"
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
	kubelet.StartNode(f.t, f.Cluster, f.namespace, mux)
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

func serveExec(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Get("command") != "cat" {
		http.Error(w, "no such command", http.StatusNotFound)
		return
	}
	kubelet.WithStreams(w, r, "v4.channel.k8s.io", 4, func(streams map[string]httpstream.Stream) {
		_, _ = io.Copy(streams["stdout"], streams["stdin"])
		fmt.Fprintln(streams["stderr"], farewell)
		fmt.Fprintf(streams["error"], `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"%d"}]}}`, exitCode)
	})
}

func servePort(w http.ResponseWriter, r *http.Request) {
	kubelet.WithStreams(w, r, "portforward.k8s.io", 2, func(streams map[string]httpstream.Stream) {
		_, _ = io.Copy(streams["data"], streams["data"])
		fmt.Fprint(streams["data"], farewell)
	})
}

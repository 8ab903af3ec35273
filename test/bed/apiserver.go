package bed

import (
	"net"
	"os"
	"os/exec"

	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// APIServer is one kube-apiserver. Its address and certificate survive a restart.
type APIServer struct {
	Endpoint

	t       T
	shared  bool
	flags   []string
	admin   *Client
	process *Process
}

func newAPIServer(t T, ca *CA, flags []string) *APIServer {
	t.Helper()
	address := FreeAddress(t)
	_, port, _ := net.SplitHostPort(address)
	s := &APIServer{t: t, Endpoint: Endpoint{URL: "https://" + address, CA: ca.Cert}}
	s.flags = append([]string{"--secure-port=" + port, "--cert-dir=" + t.TempDir()}, flags...)
	s.admin = s.Client(Admin)
	return s
}

// Client returns a client that goes straight to this server.
func (s *APIServer) Client(user User) *Client {
	s.t.Helper()
	return NewClient(s.t, s.Endpoint, user)
}

// Start starts a stopped server and waits until it is ready.
func (s *APIServer) Start() {
	s.t.Helper()
	s.mustOwn()
	s.process = Start(s.t, exec.Command(Tool(s.t, assets.APIServer), s.flags...))
	s.process.WaitUntil(func() error { return s.admin.Probe("/readyz") })
}

// Stop kills the server, whose graceful shutdown would wait a minute for open watches.
func (s *APIServer) Stop() {
	s.t.Helper()
	s.mustOwn()
	s.process.Kill()
}

// Signal sends the server a signal and does not wait.
func (s *APIServer) Signal(signal os.Signal) {
	s.t.Helper()
	s.mustOwn()
	s.process.Signal(signal)
}

// Wait waits for the server to exit.
func (s *APIServer) Wait() {
	s.t.Helper()
	s.process.Wait()
}

// Restart is Stop and then Start. A watch from before the last write then gets 410.
func (s *APIServer) Restart() {
	s.t.Helper()
	s.Stop()
	s.Start()
}

// Pid returns the ID of the current process.
func (s *APIServer) Pid() int { return s.process.Pid() }

// Metrics reads the server's /metrics. A restart resets them.
func (s *APIServer) Metrics() Metrics {
	s.t.Helper()
	return Metrics(s.admin.For(s.t).Get("/metrics").Body)
}

// OpenWatches counts the open watches of a resource, such as "configmaps".
// The server watches many built-in resources itself, so compare with an earlier count or use a CRD.
func (s *APIServer) OpenWatches(resource string) int {
	s.t.Helper()
	return s.Metrics().OpenWatches(resource)
}

// Requests counts the finished requests for a resource. The verb is LIST, WATCH, GET, POST, PUT, PATCH, APPLY or DELETE.
func (s *APIServer) Requests(verb, resource string) int {
	s.t.Helper()
	return int(s.Metrics().Sum("apiserver_request_total", "verb="+verb, "resource="+resource))
}

func (s *APIServer) mustOwn() {
	s.t.Helper()
	if s.shared {
		s.t.Fatalf("other tests use the shared cluster; use bed.StartCluster")
	}
}

package cluster

import (
	"cmp"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	"k8s.io/client-go/rest"
)

const etcdFails = "[+]ping ok\n[-]etcd failed: reason withheld\n[-]etcd-readiness failed: reason withheld\nreadyz check failed"

// mood is how a fake server behaves. The zero mood is a healthy member of the cluster.
type mood struct {
	// readyz and namespaces are status codes, where those are not 200.
	readyz, namespaces int
	// lost is the status that a gateway gives for every path, in the server's place.
	lost       int
	uid        string
	hung, dead bool
}

// fakeServer is an API server on pipes, so that tests run in virtual time. It answers with its name.
type fakeServer struct {
	*httptest.Server
	name    string
	dialed  chan net.Conn
	closed  chan struct{}
	closing sync.Once
	release chan struct{}

	mu    sync.Mutex
	mood  mood
	seen  map[string]int
	conns []net.Conn
}

type connectionKey struct{}

func (s *fakeServer) Addr() net.Addr { return &net.TCPAddr{} }
func (s *fakeServer) Close() error   { s.closing.Do(func() { close(s.closed) }); return nil }
func (s *fakeServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.dialed:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *fakeServer) dial() (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mood.dead {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	ours, theirs := net.Pipe()
	s.conns = append(s.conns, ours)
	s.dialed <- ours
	return theirs, nil
}

func (s *fakeServer) set(m mood) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mood = m
	for _, conn := range s.conns {
		if m.dead {
			_ = conn.Close()
		}
	}
}

// count takes a path, or "" for all.
func (s *fakeServer) count(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen[path]
}

func (s *fakeServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	m := s.mood
	s.seen[r.URL.Path]++
	s.seen[""]++
	s.mu.Unlock()
	if r.URL.Path == "/status" {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"kind":"Status"}`)
		return
	}
	if m.lost != 0 || r.URL.Path == "/unrouted" {
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(cmp.Or(m.lost, http.StatusNotFound))
		_, _ = io.WriteString(w, "<p>no such cluster")
		return
	}
	w.Header().Set("Audit-Id", "1")
	switch path := r.URL.Path; {
	case strings.HasPrefix(r.Header.Get("Authorization"), "Bearer expired"):
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusUnauthorized)
	case path == "/connection":
		_, _ = fmt.Fprintf(w, "%p", r.Context().Value(connectionKey{}))
	case m.hung:
		<-r.Context().Done()
	case path == readinessPath && m.readyz != 0:
		http.Error(w, etcdFails, m.readyz)
	case path == "/api/v1/namespaces" || path == "/api/v1/namespaces/kube-system":
		w.WriteHeader(max(m.namespaces, http.StatusOK))
		_, _ = fmt.Fprintf(w, `{"items":[{"metadata":{"uid":"uid-%s"}}]}`, m.uid)
	case path == "/failing":
		w.WriteHeader(http.StatusInternalServerError)
	case path == "/streaming", path == "/slow":
		if path == "/streaming" {
			_ = http.NewResponseController(w).Flush()
		}
		select {
		case <-s.release:
			_, _ = io.WriteString(w, s.name)
		case <-r.Context().Done():
		}
	default:
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, s.name+string(body))
	}
}

// startPlane returns servers named a, b and so on, and a spec that has them as its endpoints.
func startPlane(t *testing.T, moods ...mood) (Spec, []*fakeServer) {
	spec := Spec{Name: "test", Config: &rest.Config{Host: "https://a.example.com", BearerToken: "token"}}
	var servers []*fakeServer
	for i, m := range moods {
		s := &fakeServer{
			name: string(rune('a' + i)), mood: m, seen: map[string]int{},
			dialed: make(chan net.Conn, 64), closed: make(chan struct{}), release: make(chan struct{}),
		}
		s.Server = &httptest.Server{Listener: s, Config: &http.Server{Handler: s, ErrorLog: log.New(io.Discard, "", 0)}}
		s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, c)
		}
		s.EnableHTTP2 = true
		s.StartTLS()
		t.Cleanup(func() {
			s.set(mood{dead: true})
			s.Server.Close()
		})
		servers, spec.Endpoints = append(servers, s), append(spec.Endpoints, "https://"+s.name+".example.com")
		spec.Config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	}
	spec.Config.Proxy = http.ProxyURL(nil)
	spec.Config.Dial = func(_ context.Context, _, address string) (net.Conn, error) { return servers[address[0]-'a'].dial() }
	return spec, servers
}

func openSpec(t *testing.T, spec Spec) *Cluster {
	t.Helper()
	c, err := New(spec, Options{})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

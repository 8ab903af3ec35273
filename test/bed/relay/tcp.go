package relay

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/test/bed"
)

// TCP relays bytes, so TLS and client certificates pass through it.
type TCP struct {
	// Endpoint has the relay's address, and the first backend's CA and path.
	bed.Endpoint

	t        bed.T
	workers  sync.WaitGroup
	up, down atomic.Int64

	mu       sync.Mutex
	listener net.Listener // nil while it refuses
	hanging  bool
	backends []bed.Endpoint
	accepted int
	links    map[*link]struct{}
}

// link is one relayed connection.
type link struct {
	client *net.TCPConn
	frozen atomic.Bool
	cut    chan struct{}
}

// StartTCP starts a relay that gives each connection to the next backend that accepts it.
func StartTCP(t bed.T, backend bed.Endpoint, more ...bed.Endpoint) *TCP {
	t.Helper()
	r := &TCP{t: t, backends: append([]bed.Endpoint{backend}, more...), links: map[*link]struct{}{}}
	r.Endpoint = bed.Endpoint{URL: strings.Replace(backend.URL, backend.Address(), bed.FreeAddress(t), 1), CA: backend.CA}
	r.Heal()
	t.Cleanup(func() {
		r.Refuse()
		r.workers.Wait()
	})
	return r
}

// Cut resets every open connection. New ones are treated as before.
func (r *TCP) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		_ = l.client.SetLinger(0) // It fails only on a connection that is gone.
		l.client.Close()
		close(l.cut)
	}
	clear(r.links)
}

// Refuse cuts every connection and stops listening, until Heal.
func (r *TCP) Refuse() {
	r.mu.Lock()
	if r.listener != nil {
		r.listener.Close()
		r.listener = nil
	}
	r.mu.Unlock()
	r.Cut()
}

// Freeze makes the open connections carry nothing more, not even their end, until Cut. New ones work.
func (r *TCP) Freeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		l.frozen.Store(true)
	}
}

// Hang freezes the open connections, and each new one until Heal.
func (r *TCP) Hang() {
	r.mu.Lock()
	r.hanging = true
	r.mu.Unlock()
	r.Freeze()
}

// Heal makes new connections work. Frozen ones stay frozen.
func (r *TCP) Heal() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hanging = false
	if r.listener == nil {
		listener, err := net.Listen("tcp", r.Address())
		bed.Check(r.t, err)
		r.listener = listener
		r.workers.Go(func() { r.accept(listener) })
	}
}

// SetBackends says where new connections go.
func (r *TCP) SetBackends(backends ...bed.Endpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backends = backends
}

// Bytes counts what was relayed to the backends and from them.
func (r *TCP) Bytes() (up, down int64) { return r.up.Load(), r.down.Load() }

// Connections counts those that are open or frozen, and all that were ever accepted.
func (r *TCP) Connections() (open, accepted int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links), r.accepted
}

func (r *TCP) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		l := &link{client: conn.(*net.TCPConn), cut: make(chan struct{})}
		r.mu.Lock()
		if r.listener == listener {
			l.frozen.Store(r.hanging)
			r.links[l] = struct{}{}
			backends, turn := r.backends, r.accepted
			r.accepted++
			r.workers.Go(func() { r.serve(l, backends, turn) })
		} else {
			conn.Close()
		}
		r.mu.Unlock()
	}
}

func (r *TCP) serve(l *link, backends []bed.Endpoint, turn int) {
	defer func() {
		l.client.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.links, l)
	}()
	if !l.alive() {
		return
	}
	for i := range backends {
		if backend, err := net.Dial("tcp", backends[(turn+i)%len(backends)].Address()); err == nil {
			r.join(l, backend.(*net.TCPConn))
			return
		}
	}
}

// join copies both ways until both have ended, one has failed, or the link is cut.
func (r *TCP) join(l *link, backend *net.TCPConn) {
	defer backend.Close()
	ended := make(chan error, 2)
	r.workers.Go(func() { ended <- l.copy(backend, l.client, &r.up) })
	r.workers.Go(func() { ended <- l.copy(l.client, backend, &r.down) })
	for range 2 {
		select {
		case <-l.cut:
			return
		case err := <-ended:
			if err != nil {
				return
			}
		}
	}
}

func (l *link) copy(to, from *net.TCPConn, count *atomic.Int64) error {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		switch {
		case !l.alive():
			return net.ErrClosed
		case errors.Is(err, io.EOF):
			return to.CloseWrite()
		case err != nil:
			return err
		}
		count.Add(int64(n))
		if _, err := to.Write(buffer[:n]); err != nil {
			return err
		}
	}
}

// alive is true at once, or false when a frozen link is at last cut.
func (l *link) alive() bool {
	if l.frozen.Load() {
		<-l.cut
		return false
	}
	return true
}

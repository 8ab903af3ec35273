package fleetview

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// errNoRoom has no Retry-After: a list that is too large would be read ten times over.
var errNoRoom = answer.NewStatus(http.StatusTooManyRequests, "the fleet's answers would take more than a quarter "+
	"of watchproxy's --max-cache-bytes: ask for a namespace, a selector or metadata alone, or "+oneCluster)

// account is the part of the server's memory that one request holds.
type account struct {
	server *Server
	held   atomic.Int64
}

func (a *account) take(size int64) bool {
	if !a.server.memory.TryAcquire(size) {
		return false
	}
	a.held.Add(size)
	a.server.opts.Charge(size)
	return true
}

func (a *account) free(size int64) {
	a.held.Add(-size)
	a.server.opts.Charge(-size)
	a.server.memory.Release(size)
}

func (a *account) close() { a.free(a.held.Load()) }

// meter charges an account for all that is read from a body.
type meter struct {
	body   io.Reader
	memory *account
	taken  int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.body.Read(p)
	if !m.memory.take(int64(n)) {
		return 0, errNoRoom
	}
	m.taken += int64(n)
	return n, err
}

// free gives the memory back before the request is over.
func (m *meter) free() {
	m.memory.free(m.taken)
	m.taken = 0
}

package fleetview

import (
	"io"
	"net/http"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// errNoRoom has no Retry-After: a list that is too large would be read ten times over.
var errNoRoom = answer.NewStatus(http.StatusTooManyRequests, "the fleet's answers would take more than a quarter "+
	"of watchproxy's --max-cache-bytes: ask for a namespace, a selector or metadata alone, or "+oneCluster)

// meter holds memory for all that is read from a body.
type meter struct {
	body   io.Reader
	memory *budget.Hold
	taken  int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.body.Read(p)
	if !m.memory.Take(int64(n)) {
		return 0, errNoRoom
	}
	m.taken += int64(n)
	return n, err
}

// free gives the memory back before the request is over.
func (m *meter) free() {
	m.memory.Free(m.taken)
	m.taken = 0
}

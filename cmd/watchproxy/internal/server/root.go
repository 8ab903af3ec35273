package server

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/internal/tunnel"
)

// strayMemory outlasts the longest pause of a client that retries.
const strayMemory = 5 * time.Minute

// root notices consumers that use "/" while no cluster is there. They belong to no cluster's status.
type root struct {
	isServed atomic.Bool
	last     atomic.Pointer[stray]
}

type stray struct {
	at time.Time
	// userAgent is that of the first in a run of them, so that the fault is logged once.
	userAgent string
}

// observe ignores what has no credential or is not for the API, such as a probe or a scan.
func (t *root) observe(r *http.Request) {
	if t.isServed.Load() || !strings.HasPrefix(r.URL.Path, "/api") || r.Header.Get("Authorization") == "" || tunnel.Of(r) != nil {
		return
	}
	next := &stray{time.Now(), fmt.Sprintf("%.80q", r.UserAgent())}
	if last := t.recent(); last != nil {
		next.userAgent = last.userAgent
	}
	t.last.Store(next)
}

func (t *root) recent() *stray {
	if last := t.last.Load(); last != nil && time.Since(last.at) < strayMemory {
		return last
	}
	return nil
}

func (t *root) fault() error {
	last := t.recent()
	if last == nil || t.isServed.Load() {
		return nil
	}
	return fmt.Errorf(`consumers such as %s ask at "/", where no cluster is served, and get 503; `+
		"name their cluster in default-cluster, or give them /k8s/clusters/NAME", last.userAgent)
}

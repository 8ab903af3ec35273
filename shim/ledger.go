package shim

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/watchproxy/watchproxy/status"
)

// maxPlaces bounds what is kept about endpoints, over all kcp prefixes.
const maxPlaces = 1024

// place is an endpoint under a kcp prefix.
type place struct{ prefix, endpoint string }

// ledger logs, counts and reports the shim's answers.
type ledger struct {
	opts Options

	mu      sync.Mutex
	entries *simplelru.LRU[place, status.Shim]
}

func newLedger(opts Options) *ledger {
	entries, _ := simplelru.NewLRU[place, status.Shim](maxPlaces, nil) // fails only without a size
	return &ledger{opts: opts, entries: entries}
}

func (l *ledger) record(at place, why string) {
	l.opts.Metrics.ShimAnswers.WithLabelValues(l.opts.Cluster, at.endpoint).Inc()

	l.mu.Lock()
	entry, known := l.entries.Get(at)
	l.entries.Add(at, status.Shim{Endpoint: at.endpoint, Prefix: at.prefix, Detail: why, Answers: entry.Answers + 1, Last: time.Now()})
	l.mu.Unlock()

	if !known {
		l.opts.Log.Info().Str("endpoint", at.prefix+at.endpoint).Str("detail", why).Msg("the shim answers an endpoint")
	}
}

func (l *ledger) report() []status.Shim {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries.Values()
}

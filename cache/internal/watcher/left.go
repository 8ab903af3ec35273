package watcher

import (
	"crypto/sha256"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/watchproxy/watchproxy/cache/internal/registry"
)

const (
	// maxLeft bounds the watches that are remembered. Forgetting one costs a request.
	maxLeft = 4096
	// leftMemory is ample for a consumer that comes straight back, and too short for a restore of etcd.
	leftMemory = 5 * time.Second
)

// Left remembers where consumers have just left dedicated watches that were working. One that comes straight back,
// as an informer does every few minutes, needs no check that the cluster has its version.
type Left struct{ versions *utilcache.LRUExpireCache }

// NewLeft remembers nothing yet.
func NewLeft() Left { return Left{utilcache.NewLRUExpireCache(maxLeft)} }

func leftKey(r *registry.Request) [sha256.Size]byte {
	return sha256.Sum256([]byte(r.Caller.Key() + " " + r.Path()))
}

func (l Left) note(r *registry.Request, version uint64) {
	l.versions.Add(leftKey(r), version, leftMemory)
}

func (l Left) hasReached(r *registry.Request, version uint64) bool {
	reached, found := l.versions.Get(leftKey(r))
	return found && reached.(uint64) >= version
}

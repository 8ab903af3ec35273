package proxy

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// maxUnshared bounds memory, since a consumer chooses what it reads.
	maxUnshared = 500
	// unsharedAge is how long a reason is shown after its last request.
	unsharedAge = time.Hour
)

type unsharedKey struct {
	resource schema.GroupResource
	reason   source.Reason
}

// unshared counts the lists and watches that the cluster answered, by resource and reason.
type unshared struct {
	mu     sync.Mutex
	counts *simplelru.LRU[unsharedKey, status.Unshared]
}

func newUnshared() *unshared {
	counts, _ := simplelru.NewLRU[unsharedKey, status.Unshared](maxUnshared, nil) // fails only for a size below 1
	return &unshared{counts: counts}
}

func (u *unshared) note(resource schema.GroupResource, reason source.Reason) {
	u.mu.Lock()
	defer u.mu.Unlock()
	key := unsharedKey{resource, reason}
	count, _ := u.counts.Peek(key)
	u.counts.Add(key, status.Unshared{
		Resource: resource.String(), Reason: string(reason), Detail: reason.Detail(),
		Requests: count.Requests + 1, Last: time.Now(),
	})
}

func (u *unshared) report() []status.Unshared {
	u.mu.Lock()
	defer u.mu.Unlock()
	isOld := func(count status.Unshared) bool { return time.Since(count.Last) > unsharedAge }
	counts := slices.DeleteFunc(u.counts.Values(), isOld)
	slices.SortFunc(counts, func(a, b status.Unshared) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Reason, b.Reason))
	})
	return counts
}

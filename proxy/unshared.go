package proxy

import (
	"cmp"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
	"github.com/watchproxy/watchproxy/proxy/internal/classify"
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

// unshared counts the reads that reached the cluster, by resource.
type unshared struct {
	// byReason has the lists and watches that the cluster answered, and live what --session-reads would spare it.
	byReason *recentRows[unsharedKey, status.Unshared]
	live     *recentRows[schema.GroupResource, status.LiveReads]
}

func newUnshared() *unshared {
	return &unshared{
		byReason: newRecentRows[unsharedKey, status.Unshared](maxUnshared, unsharedAge),
		live:     newRecentRows[schema.GroupResource, status.LiveReads](maxUnshared, unsharedAge),
	}
}

// note takes a request that has succeeded.
func (u *unshared) note(plan *classify.Plan, outcome answer.Outcome) {
	resource, reason := plan.Target.GroupResource(), outcome.Reason
	if plan.IsRead() && outcome.Source != source.Cache {
		u.byReason.update(unsharedKey{resource, reason}, func(row *status.Unshared) {
			*row = status.Unshared{
				Resource: resource.String(), Reason: string(reason), Detail: reason.Detail(),
				Requests: row.Requests + 1, Last: time.Now(),
			}
		})
	}
	if plan.IsLive && resource.Group != coordinationv1.GroupName { // a lock must be read live
		u.live.update(resource, func(row *status.LiveReads) {
			*row = status.LiveReads{Resource: resource.String(), Requests: row.Requests + 1}
		})
	}
}

func (u *unshared) report() ([]status.Unshared, []status.LiveReads) {
	counts, live := u.byReason.report(), u.live.report()
	slices.SortFunc(counts, func(a, b status.Unshared) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Reason, b.Reason))
	})
	slices.SortFunc(live, func(a, b status.LiveReads) int { return cmp.Compare(a.Resource, b.Resource) })
	return counts, live
}

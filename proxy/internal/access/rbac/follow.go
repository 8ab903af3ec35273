package rbac

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// refusalPause is how often a proxy that may not read RBAC tries again.
const refusalPause = 2 * time.Minute

// Follow keeps the policy current until ctx ends, with one list and one watch for each kind.
// A kind that the transport's credential may not read stays unknown, and is tried again now and then.
// Only malformed answers are logged: to read RBAC is optional, and an outage is reported once for the cluster.
func (p *Policy) Follow(ctx context.Context, transport http.RoundTripper, tuning settings.Streams, log zerolog.Logger) {
	server := kube.Server{SilenceTimeout: tuning.SilenceTimeout}
	var reflectors sync.WaitGroup
	for _, k := range kinds {
		collection := apipath.Collection{GroupVersionResource: k.resource()}
		reflector := &kube.Reflector[manifest]{
			Client:     server.Client(transport, collection, string(wire.JSON)),
			Copy:       kindCopy{policy: p, kind: k, faults: diagnosis.NewLatch(log)},
			MaxBackoff: tuning.MaxBackoff, RefusedPause: refusalPause, Grace: tuning.NotFoundTimeout,
		}
		reflectors.Go(func() { reflector.Run(ctx) })
	}
	reflectors.Wait()
}

func (k kind) resource() schema.GroupVersionResource {
	return rbacv1.SchemeGroupVersion.WithResource(strings.ToLower(string(k)) + "s")
}

// kindCopy is the policy's copy of one kind.
type kindCopy struct {
	policy *Policy
	kind   kind
	faults *diagnosis.Latch
}

func (c kindCopy) Replace(manifests []*manifest, version uint64) {
	objects := make(map[ref]object, len(manifests))
	for _, m := range manifests {
		name, o := m.parse(c.kind)
		objects[name] = o
	}
	c.policy.replace(c.kind, objects, version)
}

func (c kindCopy) Apply(change watch.EventType, m *manifest) {
	name, o := m.parse(c.kind)
	c.policy.apply(name, o, change == watch.Deleted)
}

func (c kindCopy) SetState(s kube.State) {
	c.policy.setWatching(c.kind, s.Watching)
	if s.Refused {
		c.policy.forget(c.kind)
	}
	if !s.Watching {
		c.policy.noteTried(c.kind)
	}
	if errors.Is(s.Err, wire.ErrMalformed) {
		c.faults.Fail(diagnosis.Of(diagnosis.Attempt{Verb: s.Verb, Resource: c.kind.resource().GroupResource()}, s.Err))
	} else if s.Watching {
		c.faults.Heal()
	}
}

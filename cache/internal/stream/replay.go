package stream

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// replay is one upstream watch from a past version up to where the stream's own history begins.
type replay struct {
	*Config
	log  *store.Replay
	main *store.Store
	// exact is set for watchers whose selectors an object can enter or leave. The replay then
	// finds out what an object was before its first change, for as long as the cluster can tell.
	exact bool
	// unknownChanges counts the changes for which it could not.
	unknownChanges int
}

// run returns nil once the log is complete.
func (r *replay) run(ctx context.Context) error {
	position := kube.At(wire.FormatVersion(r.log.Head()))
	// On a quiet resource only a bookmark shows that the replay has arrived.
	for brief := true; ; brief = false {
		r.Metrics.UpstreamWatches.WithLabelValues(r.Name, "replay").Inc()
		feed, err := r.Client.Watch(ctx, position, brief)
		if err == nil {
			err = r.follow(ctx, feed, position)
		}
		if !errors.Is(err, kube.ErrOver) {
			return err
		}
	}
}

func (r *replay) follow(ctx context.Context, feed *kube.Watch, position *kube.Position) error {
	defer feed.Close()
	for {
		event, err := feed.Next()
		if errors.Is(err, kube.ErrRenewed) {
			r.Metrics.UpstreamWatches.WithLabelValues(r.Name, "replay").Inc()
			if !position.Whole() {
				continue
			}
			event, err = renewalAt(r.main.Type(), position), nil
		}
		if err != nil {
			return err
		}
		if event.Object.Type().Format != r.Format {
			return source.Miss(source.UnknownFormat)
		}
		// An event shows that the versions before its own are complete, and a bookmark that its own is too.
		complete := event.Object.Version
		if event.Type != watch.Bookmark {
			complete--
		}
		if complete >= r.log.Head() && r.main.Covers(complete) {
			r.log.Seal(complete, ErrMoved)
			return nil
		}
		if r.exact && r.log.IsUnknown(event) {
			r.learn(ctx, complete)
		}
		if err := r.log.Apply(event); err != nil {
			return err
		}
		r.Budget.Enforce()
	}
}

// learn lists the objects at a version. If that has been compacted a later one may not
// have been, so it tries again at the second unknown change, the fourth, the eighth, and so on.
func (r *replay) learn(ctx context.Context, version uint64) {
	r.unknownChanges++
	if r.unknownChanges&(r.unknownChanges-1) != 0 {
		return
	}
	slot, err := r.Slots.take(ctx)
	if err != nil {
		return
	}
	defer slot.release()
	at := wire.FormatVersion(version)
	claim := r.Budget.NewClaim()
	defer claim.Release()
	page, err := r.Client.List(ctx, kube.Exactly(at), counting(claim, r.main, slot))
	if err != nil || page.ResourceVersion != at || validateList(page.List, r.Format) != nil {
		return
	}
	r.Metrics.UpstreamLists.WithLabelValues(r.Name, "replay").Inc()
	// What the stream holds unchanged has no event in the replay.
	r.log.Learn(slices.DeleteFunc(page.Items, r.main.Holds)...)
}

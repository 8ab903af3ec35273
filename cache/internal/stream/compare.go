package stream

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// crowdCompareBytes is the most that is compared for readers of only a part.
	crowdCompareBytes = 4 << 20
	// compareWait is how long a read waits for the events that a comparison has shown to be missing.
	compareWait = 250 * time.Millisecond
)

// comparisonKey is the same for the reads that can share a comparison.
type comparisonKey struct {
	store *store.Store
	// consumer is "" on the stream's own credential.
	consumer, namespace, labels, fields string
}

// scopeToCompare returns the read whose names and versions are to be asked for, in place of a bookmark.
// That is the read itself, which never costs more than its own list. A crowd shares one of the whole stream.
func (c *ConsistentReads) scopeToCompare(v View, r Read) (scope Read, compares bool) {
	client, limit := c.config.Client, c.config.Tuning.BookmarkWaitBytes
	scope = Read{Namespace: r.Namespace, Options: &query.Options{Selector: r.Selector}}
	isPart := r.Namespace != client.Namespace || r.Namespaces != nil || !r.Selector.Same(&client.Selector)
	if isPart && (c.crowd.isLarge() && r.Unchecked == nil || r.Namespaces != nil) {
		scope.Namespace, scope.Selector, limit = client.Namespace, client.Selector, min(limit, crowdCompareBytes)
	}
	// Under a workspace's path only a probe finds out whether that has been made again.
	return scope, !r.hasSmallLimit() && !client.HasWorkspacePath() && !v.Store.Exceeds(c.config.filterFor(scope), limit)
}

// compare asks for the metadata of a scope, and returns what the store has of the read once that is the same.
// It needs no bookmark, and finds an event that was lost.
func (c *ConsistentReads) compare(ctx context.Context, st *store.Store, scope, r Read) (*store.Snapshot, error) {
	client := *c.config.Client
	client.Namespace, client.Selector, client.Accept, client.Query = scope.Namespace, scope.Selector, wire.BriefAccept, nil
	key := comparisonKey{st, "", scope.Namespace, scope.Selector.Labels, scope.Selector.Fields}
	if r.Unchecked != nil {
		client.Transport, key.consumer = r.Unchecked, r.Unchecked.Key()
	}
	snapshot, err := c.comparisons.DoWhileWanted(ctx, key, func(wanted context.Context) (*store.Snapshot, error) {
		ctx, cancel := context.WithCancel(wanted)
		defer cancel()
		defer context.AfterFunc(c.verifier.tasks.Context(), cancel)()
		listed, err := c.listMetadata(ctx, st, &client)
		if err != nil {
			return nil, err
		}
		return c.match(ctx, st, c.config.filterFor(scope), listed)
	})
	if miss, isMiss := errors.AsType[source.Miss](err); err != nil {
		if !isMiss {
			miss = source.Miss(source.StreamDown)
		}
		return nil, miss
	}
	return snapshot.Narrow(c.config.filterFor(r)), nil
}

func (c *ConsistentReads) listMetadata(ctx context.Context, st *store.Store, client *kube.CollectionClient) (*store.Listed, error) {
	listed := &store.Listed{Versions: map[string]uint64{}}
	var failure, err error
	listed.Version, err = c.verifier.verifyStore(ctx, st, func(ctx context.Context) (page kube.Page, _ error) {
		page, failure = client.Each(ctx, url.Values{"limit": nil}, func(o *wire.Object) error {
			listed.Versions[strings.Clone(o.Key)] = o.Version
			return nil
		})
		return page, failure
	})
	if apierrors.IsForbidden(failure) || apierrors.IsUnauthorized(failure) {
		return nil, source.Miss(source.NotAllowed)
	}
	return listed, err
}

// match waits a moment for the store to be as it was listed. If it isn't, it finds out why in the background.
func (c *ConsistentReads) match(ctx context.Context, st *store.Store, f *store.Filter, listed *store.Listed) (*store.Snapshot, error) {
	for deadline := time.Now().Add(compareWait); ctx.Err() == nil; st.Await(ctx, listed.Version, inFlight) {
		snapshot, err := c.matchOnce(st, f, listed)
		if snapshot != nil || err != nil {
			return snapshot, err
		}
		if time.Now().After(deadline) || st.Head() >= listed.Version && st.IsMidway() {
			break
		}
	}
	c.verifier.tasks.Go(func() {
		caughtUp := c.catchUp(c.verifier.tasks.Context(), st, listed.Version)
		if snapshot, err := c.matchOnce(st, f, listed); snapshot == nil && err == nil && !caughtUp && !st.IsMidway() {
			c.mailbox.post(outdatedBy("silence"))
		}
	})
	return nil, source.Miss(source.NotCurrent)
}

func (c *ConsistentReads) matchOnce(st *store.Store, f *store.Filter, listed *store.Listed) (*store.Snapshot, error) {
	snapshot, err := st.Match(f, listed)
	if errors.Is(err, store.ErrDrift) {
		if r := c.contents.reset(st, err); r.outcome == contradicted {
			c.mailbox.post(r)
		}
	}
	if err != nil {
		return nil, source.Miss(source.NotCurrent)
	}
	return snapshot, nil
}

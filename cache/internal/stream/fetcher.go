package stream

import (
	"context"
	"errors"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/source"
)

// Fetcher makes the lists that reads need when the store is not current. They count
// among the cluster's lists and in the budget, and end when nobody waits for them.
type Fetcher struct {
	config   *Config
	contents *contents
	verifier *verifier
	fetches  round.Group[fetchKey, *store.Snapshot]
}

type fetchKey struct{ namespace, labels, fields string }

// Fetch lists what a read asks for from upstream, past the store. The objects
// are in version order. The error is a source.Miss, or the cause of the end of ctx.
func (f *Fetcher) Fetch(ctx context.Context, read Read) (*store.Snapshot, error) {
	key := fetchKey{read.Namespace, read.Selector.Labels, read.Selector.Fields}
	return f.fetches.DoWhileWanted(ctx, key, func(wanted context.Context) (*store.Snapshot, error) {
		ctx, cancel := context.WithCancel(wanted)
		defer cancel()
		defer context.AfterFunc(f.verifier.tasks.Context(), cancel)()
		return f.list(ctx, read)
	})
}

func (f *Fetcher) list(ctx context.Context, read Read) (*store.Snapshot, error) {
	slot, err := f.config.Slots.takeForConsumer(ctx)
	if err != nil {
		return nil, source.Miss(source.StreamDown)
	}
	defer slot.release()
	if f.verifier.checkReady(ctx, f.contents.view()) != nil {
		return nil, source.Miss(source.StreamDown)
	}
	claim := f.config.Budget.NewClaim()
	defer claim.Release()
	client := *f.config.Client
	client.Namespace, client.Selector = read.Namespace, read.Selector
	page, err := client.List(ctx, nil, counting(claim, nil, slot))
	if errors.Is(err, source.Miss(source.CacheFull)) {
		return nil, err
	}
	if err != nil || validateList(page.List, f.config.Format) != nil {
		return nil, source.Miss(source.StreamDown)
	}
	store.SortByVersion(page.Items)
	return store.NewSnapshot(page.List), nil
}

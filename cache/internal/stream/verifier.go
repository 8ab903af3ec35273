package stream

import (
	"context"
	"fmt"

	"github.com/watchproxy/watchproxy/cache/internal/round"
	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// verifier asks for the cluster's current version, and finds what no watch would tell: a rewind, after which
// the server accepts our watch and stays silent; a change to the CRD; and a kcp workspace that was made again.
type verifier struct {
	*Config
	contents *contents
	mailbox  *mailbox
	tasks    *task.Group
	rounds   round.Group[*store.Store, uint64]
}

// verify returns the cluster's version if the view's store holds. It takes that from a probe, unless it is given
// another way to ask.
func (vf *verifier) verify(ctx context.Context, v View, ask func(context.Context) (kube.Page, error)) (uint64, result) {
	if v.Store == nil {
		return 0, outdatedBy("retry")
	}
	known := v.KnownVersion()
	if err := vf.checkReady(ctx, v); err != nil {
		return 0, resultOf(err)
	}
	if r := vf.checkDefinition(ctx, v.lastList.definition); r.outcome != succeeded {
		return 0, r
	}
	mayBeOrphaned := vf.mayBeOrphaned(v.Store)
	if mayBeOrphaned {
		ask = vf.Client.ProbeSelected
	} else if ask == nil {
		ask = vf.Client.Probe
	}
	probe, err := ask(ctx)
	if err != nil {
		return 0, resultOf(err)
	}

	current := wire.ParseVersion(probe.ResourceVersion)
	switch lag := vf.CheckLag(current, known); {
	case current == 0:
		return 0, resultOf(fmt.Errorf("%w: a list's version is %q", wire.ErrMalformed, probe.ResourceVersion))
	case lag != nil:
		return 0, resultOf(lag)
	case current < known:
		return 0, vf.contents.reset(v.Store, fmt.Errorf("%w: from %d to %d", store.ErrRewound, known, current))
	case len(probe.Items) > 0 && mayBeOrphaned && vf.mayBeOrphaned(v.Store):
		return 0, outdatedBy("workspace")
	}
	vf.contents.noteVerified(v, current)
	return current, resultOf(nil)
}

// currentVersion is verify for other goroutines. Those that wait together share
// one request, and what it finds against the store goes to the stream's goroutine.
func (vf *verifier) currentVersion(ctx context.Context, st *store.Store) (uint64, error) {
	version, err := vf.rounds.Do(ctx, st, func() (uint64, error) { return vf.verifyStore(vf.tasks.Context(), st, nil) })
	if err != nil {
		return 0, source.Miss(source.StreamDown)
	}
	return version, nil
}

// verifyStore fails with a source.Miss.
func (vf *verifier) verifyStore(
	ctx context.Context, st *store.Store, ask func(context.Context) (kube.Page, error),
) (uint64, error) {
	v := vf.contents.view()
	if v.Store != st {
		return 0, source.Miss(source.StreamDown)
	}
	version, r := vf.verify(ctx, v, ask)
	if r.outcome > failed {
		vf.mailbox.post(r)
	}
	if r.outcome != succeeded {
		return 0, source.Miss(source.StreamDown)
	}
	return version, nil
}

// checkReady fails while kcp starts. It knows no paths then, and shows system:masters every workspace
// as empty. While the stream's watch is open, there has been no restart.
func (vf *verifier) checkReady(ctx context.Context, v View) error {
	if v.contact.watchOpen || !vf.Client.HasWorkspacePath() {
		return nil
	}
	return vf.Client.Ready(ctx)
}

// checkDefinition compares the CRD with its state at the last list, where the proxy may read it.
func (vf *verifier) checkDefinition(ctx context.Context, listed kube.Definition) result {
	if listed == (kube.Definition{}) {
		return resultOf(nil)
	}
	now, err := vf.Client.Definition(ctx)
	switch {
	case kube.IsRefusal(err):
		return resultOf(nil)
	case err != nil:
		return resultOf(err)
	case now.UID != listed.UID:
		return result{outcome: ended}
	case now != listed:
		return outdatedBy("definition")
	default:
		return resultOf(nil)
	}
}

// mayBeOrphaned reports whether the stream's workspace may have been deleted, which empties it, and made again.
// Its path then leads to a new logical cluster, while an open watch stays with the old one.
func (vf *verifier) mayBeOrphaned(st *store.Store) bool {
	return vf.Client.HasWorkspacePath() && st.Stats().Objects == 0
}

package attach

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// The Keeper leaves a Secret to an owner that fights it, in either of two ways. All else, such as a new token every ten
// minutes, is the owner's ordinary work.
const (
	// The owner puts back the same content, within memoryTime of our edit, maxUndone times in a row.
	maxUndone, memoryTime = 3, 24 * time.Hour
	// Or it writes new content, within reactionTime, maxAnswered times in a row. That is more, since somebody who
	// rotates a token and then a CA does the same a few times.
	maxAnswered, reactionTime = 10, time.Minute
)

// Keeper attaches the Secrets that are meant to be attached, and are not. One goroutine at a time calls Keep.
type Keeper struct {
	Client kube.Client
	// Settle is how long a Secret must be unchanged. A controller connects anew when it sees the owner's write, and
	// if our CA were back by then, it would be shown a certificate that it doesn't trust yet.
	Settle time.Duration
	Log    zerolog.Logger

	mu sync.Mutex
	// kept is by the Secrets' tags.
	kept map[string]*history
}

// history is what the Keeper knows of one Secret.
type history struct {
	// version is the last one that lacked the CA, which it has had since seen.
	version string
	seen    time.Time
	// content is what the owner had written then. attached is when we added to that, or zero.
	content          clustersecret.Access
	attached         time.Time
	undone, answered int
	err              error
}

func (h *history) isFight() bool { return h.undone >= maxUndone || h.answered >= maxAnswered }

// isDue is told of a Secret that lacks the CA, and reports whether to attach it now.
func (h *history) isDue(s *clustersecret.State, settle time.Duration) bool {
	if h.version != s.Version {
		isSame, held := reflect.DeepEqual(h.content, s.Access), time.Since(h.attached)
		switch {
		case isSame && held < memoryTime:
			h.undone++
		case held < reactionTime:
			h.answered++
		case !h.attached.IsZero(), !isSame && time.Since(h.seen) >= reactionTime:
			h.undone, h.answered = 0, 0
		}
		h.version, h.seen, h.content, h.attached = s.Version, time.Now(), s.Access, time.Time{}
	}
	return !h.isFight() && time.Since(h.seen) >= settle
}

// Keep is given every served Secret, and whether it lacks the CA. Its error names those that it can't edit.
func (k *Keeper) Keep(ctx context.Context, lacksCA map[*clustersecret.State]bool) error {
	var errs []error
	kept := map[string]*history{}
	listed := map[string][]clustersecret.Secret{}
	for s, lacks := range lacksCA {
		h := k.historyOf(s)
		kept[s.Tag] = &h
		switch choice, _ := s.Choice(); {
		case !lacks || !choice.Wants(s.Name):
			h.err = nil
		case h.isDue(s, k.Settle):
			h.seen = time.Now() // so that a failure is not repeated at once
			h.err = k.attach(ctx, s, &h, listed)
		}
		if h.err != nil {
			errs = append(errs, h.err)
		}
	}
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	k.mu.Lock()
	defer k.mu.Unlock()
	k.kept = kept
	return errors.Join(errs...)
}

func (k *Keeper) historyOf(s *clustersecret.State) history {
	k.mu.Lock()
	defer k.mu.Unlock()
	if h := k.kept[s.Tag]; h != nil {
		return *h
	}
	return history{}
}

// HasGivenUp reports whether a Secret is left to its owner, until that writes something new.
func (k *Keeper) HasGivenUp(s *clustersecret.State) bool {
	h := k.historyOf(s)
	return h.isFight()
}

// attach reads the namespace again, once for each Keep, since the proxy holds no Secret whole.
func (k *Keeper) attach(ctx context.Context, s *clustersecret.State, h *history, listed map[string][]clustersecret.Secret) error {
	var err error
	if listed[s.Namespace] == nil {
		listed[s.Namespace], err = clustersecret.List(ctx, k.Client, s.Namespace)
	}
	if err == nil {
		err = k.edit(ctx, s, listed[s.Namespace])
	}
	switch {
	case errors.Is(err, errChangedMeanwhile): // as by another replica
	case err != nil:
		return fmt.Errorf("Secret %s/%s is not attached: %w", s.Namespace, s.Name, err) //nolint:staticcheck // a kind's name
	default:
		k.Log.Info().Str("secret", s.Namespace+"/"+s.Name).Msg("attached")
	}
	h.attached = time.Now()
	return nil
}

func (k *Keeper) edit(ctx context.Context, s *clustersecret.State, all []clustersecret.Secret) error {
	ca, err := findAuthority(all)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(now clustersecret.Secret) bool { return now.Name == s.Name })
	if i < 0 || all[i].ResourceVersion != s.Version || ca == nil || !ca.Choices[s.Format.Command].Wants(s.Name) {
		return errChangedMeanwhile
	}
	a, o := attacher{Fleet: Fleet{Format: s.Format}}, Outcome{Secret: all[i]}
	if a.ca, err = ca.certificate(); err != nil {
		return err
	}
	if err := a.planSidecar(&o, &s.Access); err != nil {
		return err
	}
	return patch(ctx, k.Client, &o.Secret, map[string][]byte{o.edit.Key: o.edit.Value})
}

package attach

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
)

func TestTheKeeperFollowsAnOwnersWorkAndGivesUpAFight(t *testing.T) {
	const settle, rounds = 10 * time.Second, 20
	for name, c := range map[string]struct {
		// The owner writes this long after our edit, or after its own last write if we made none.
		after            time.Duration
		writes           int
		isNew, onlyReact bool
		want             int
	}{
		"a new token every ten minutes":   {after: 10 * time.Minute, writes: 1, isNew: true, want: rounds},
		"a weekly apply":                  {after: 7 * 24 * time.Hour, writes: 1, want: rounds},
		"self-healing":                    {after: 5 * time.Second, writes: 1, want: maxUndone},
		"an hourly apply":                 {after: time.Hour, writes: 1, want: maxUndone},
		"two new tokens for each of ours": {after: time.Second, writes: 2, isNew: true, onlyReact: true, want: maxAnswered},
	} {
		synctest.Test(t, func(t *testing.T) {
			var h history
			var s clustersecret.State
			version, edits := 0, 0
			write := func(isNew bool) {
				version++
				if s.Version = fmt.Sprint(version); isNew {
					s.Access.User.Token = s.Version
				}
				if h.isDue(&s, settle) {
					t.Errorf("%s: an edit is due before the controllers have seen the owner's", name)
				}
			}
			for range rounds {
				for range c.writes {
					write(c.isNew)
				}
				time.Sleep(settle)
				if h.isDue(&s, settle) {
					h.attached, edits = time.Now(), edits+1
				} else if c.onlyReact {
					break
				}
				time.Sleep(c.after)
			}
			if edits != c.want {
				t.Errorf("%s: %d edits, want %d", name, edits, c.want)
			}
			time.Sleep(reactionTime)
			write(true)
			if time.Sleep(settle); !h.isDue(&s, settle) {
				t.Errorf("%s: new content is not attached", name)
			}
		})
	}
}

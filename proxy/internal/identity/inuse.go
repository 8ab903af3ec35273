package identity

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/internal/token"
	"github.com/watchproxy/watchproxy/status"
)

const (
	// tokenMemory is how long a token counts as in use after its last request. Its alert lasts as long after it is replaced.
	tokenMemory = time.Hour
	// A token is expiring in the last quarter of its life, or for maxExpiryWarning if that is shorter.
	maxExpiryWarning = 14 * 24 * time.Hour
	// refusalMemory outlasts the pause between a consumer's retries.
	refusalMemory = 5 * time.Minute
)

// TokensInUse knows which issued tokens a cluster's consumers are using. Only a token with a valid signature gets in,
// so what has been issued bounds it. The zero value is ready, and safe for concurrent use.
type TokensInUse struct {
	mu     sync.Mutex
	byID   map[string]*tokenUse
	pruned time.Time
}

type tokenUse struct {
	grant     token.Grant
	verify    func() error
	open      int
	last      time.Time
	refusal   *status.Fault
	refusedAt time.Time
}

// Use counts a consumer's issued token as in use until done is called, and for a while after.
func (t *TokensInUse) Use(c *Consumer) (done func()) {
	grant := c.Token
	t.mu.Lock()
	defer t.mu.Unlock()
	use := t.byID[grant.ID]
	if use == nil {
		if t.byID == nil {
			t.byID = map[string]*tokenUse{}
		}
		if time.Since(t.pruned) > time.Minute {
			t.pruneLocked()
		}
		use = &tokenUse{grant: *grant, verify: c.verify}
		t.byID[grant.ID] = use
	}
	use.open++
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		use.open, use.last = use.open-1, time.Now()
	}
}

// NoteImpersonation records why the cluster won't let the proxy act as the user of a token in use, or nil if it does.
func (t *TokensInUse) NoteImpersonation(id string, refusal *status.Fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if use := t.byID[id]; use != nil {
		use.refusal, use.refusedAt = refusal, time.Now()
	}
}

func (t *TokensInUse) pruneLocked() {
	t.pruned = time.Now()
	maps.DeleteFunc(t.byID, func(_ string, use *tokenUse) bool {
		return use.open == 0 && t.pruned.Sub(use.last) > tokenMemory
	})
}

// Report returns the tokens, the first to expire first.
func (t *TokensInUse) Report() []status.Token {
	t.mu.Lock()
	t.pruneLocked()
	tokens := make([]status.Token, 0, len(t.byID))
	for _, use := range t.byID {
		tokens = append(tokens, use.report(t.pruned))
	}
	t.mu.Unlock()
	slices.SortFunc(tokens, func(a, b status.Token) int {
		return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.ID, b.ID))
	})
	return tokens
}

func (use *tokenUse) report(now time.Time) status.Token {
	g := &use.grant
	row := status.Token{
		ID: g.ID, User: g.User, Groups: g.Groups, Expires: g.Expires, LastUsed: use.last,
		Expiring: g.Expires.Sub(now) < min(g.Expires.Sub(g.Issued)/4, maxExpiryWarning),
	}
	if use.open > 0 {
		row.LastUsed = now
	}
	if use.verify != nil && use.verify() != nil && time.Now().Before(g.Expires) {
		row.Revoked, row.Expiring = true, false // nobody need renew it
	} else if now.Sub(use.refusedAt) < refusalMemory {
		row.LastError = use.refusal
	}
	return row
}

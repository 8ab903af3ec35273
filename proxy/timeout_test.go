package proxy

import (
	"context"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// fading is a cluster that answers probes until a moment, and then none.
type fading struct{ until time.Time }

func (fading) ProbeSoon() {}

func (f fading) AnsweredSince(asked time.Time) bool { return asked.Before(f.until) }

func TestAReadIsGivenUpOnlyOnceItsClusterAnswersNothing(t *testing.T) {
	const never = time.Hour
	for _, c := range []struct {
		method, query   string
		answering, want time.Duration
	}{
		{"GET", "", 0, 27 * time.Second},
		{"GET", "timeout=10s", 0, 9 * time.Second},
		{"GET", "timeout=5m", 0, 27 * time.Second},
		{"GET", "timeout=soon", 0, 27 * time.Second},
		{"GET", "", 20 * time.Second, 54 * time.Second},
		{"GET", "timeout=10s", never, never},
		{"POST", "timeout=10s", 0, never},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx, end := context.WithCancelCause(t.Context())
			r := httptest.NewRequestWithContext(ctx, c.method, "/?"+c.query, nil)
			defer awaitAnswer(fading{began.Add(c.answering)}, r, end).stop()
			select {
			case <-r.Context().Done():
			case <-time.After(never):
			}
			if got := time.Since(began); got != c.want {
				t.Errorf("%+v: waited %s", c, got)
			}
		})
	}
}

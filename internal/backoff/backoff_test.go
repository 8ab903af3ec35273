package backoff

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestDelaysGrowToTheCapAndHonourRetryAfter(t *testing.T) {
	b := Backoff{Max: time.Second}
	var delay time.Duration
	for range 10 {
		if delay = b.Next(nil); delay <= 0 || delay > b.Max {
			t.Fatalf("a delay of %v", delay)
		}
	}
	if delay < b.Max/2 {
		t.Errorf("the tenth delay is only %v", delay)
	}
	if b.Reset(); b.Next(nil) > first {
		t.Error("a reset didn't shorten the delay")
	}
	if delay := b.Next(apierrors.NewTooManyRequests("", 7)); delay < 7*time.Second {
		t.Errorf("Retry-After: 7 gave %v", delay)
	}
}

package grace

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestOnlyAnUnbrokenRunOfRefusalsIsBelieved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timer, refusal := Timer{Period: 15 * time.Second}, apierrors.NewUnauthorized("")
		for i, step := range []struct {
			outcome  error
			believed bool
		}{
			{refusal, false}, {refusal, false}, {errors.New("cut"), false},
			{refusal, false}, {refusal, false}, {refusal, true}, {nil, false},
		} {
			timer.Observe(step.outcome)
			if timer.Expired() != step.believed {
				t.Errorf("step %d: believed is %v", i, !step.believed)
			}
			time.Sleep(10 * time.Second)
		}
	})
}

package grace

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/kubeclient"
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

type answers int

func (code answers) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(code), Body: http.NoBody}, nil
}

func TestAServerThatWillNotTellIsReadyOnlyOutsideTheGracePeriod(t *testing.T) {
	stopped, running := Timer{Period: time.Hour}, Timer{Period: time.Hour}
	running.Start()
	for code, want := range map[int][2]bool{
		200: {true, true}, 404: {true, true}, 401: {true, false}, 403: {true, false},
		429: {false, false}, 500: {false, false}, 503: {false, false},
	} {
		for i, timer := range []Timer{stopped, running} {
			err := timer.CheckReady(t.Context(), kubeclient.Client{Transport: answers(code)}, "")
			if (err == nil) != want[i] {
				t.Errorf("%d, with the timer running: %v, gave %v", code, timer.Running(), err)
			}
		}
	}
}

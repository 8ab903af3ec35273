package gitops

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// failures times how long each of the controllers' objects fails, by watching them.
type failures struct {
	mu sync.Mutex
	// since has those that are failing. All are by their kinds and names.
	since map[string]time.Time
	total map[string]failure
}

type failure struct {
	lasted time.Duration
	cause  string
}

func (f failure) String() string {
	return fmt.Sprint(f.lasted.Round(100*time.Millisecond), " of ", f.cause)
}

// verdict reads an object. One that neither fails nor is well, as while it is tried again, stays as it was.
type verdict func(object []byte) (cause string, isWell bool)

func applicationVerdict(object []byte) (string, bool) {
	var app application
	_ = json.Unmarshal(object, &app)
	for _, condition := range app.Status.Conditions {
		if strings.HasSuffix(condition.Type, "Error") {
			return condition.Message, false
		}
	}
	// A sync that is being tried again is still Running.
	if state := app.Status.OperationState; slices.Contains([]string{"Failed", "Error"}, state.Phase) || strings.Contains(state.Message, "Retrying") {
		return state.Phase + ": " + state.Message, false
	}
	return "", true
}

func fluxVerdict(object []byte) (string, bool) {
	var o fluxObject
	_ = json.Unmarshal(object, &o)
	if o.ready() == "False" {
		return fmt.Sprint(o.Status.Conditions), false
	}
	return "", o.ready() == "True"
}

func (f *fleet) timeFailures() *failures {
	all := &failures{since: map[string]time.Time{}, total: map[string]failure{}}
	verdicts := map[string]verdict{f.argo.applications: applicationVerdict}
	for _, c := range f.flux.controllers {
		verdicts[c.objects] = fluxVerdict
	}
	ctx, cancel := context.WithCancel(f.t.Context())
	var watches sync.WaitGroup
	f.t.Cleanup(func() { cancel(); watches.Wait() })
	for collection, judge := range verdicts {
		response, err := f.admin.Open(ctx, http.MethodGet, collection+"?watch=true&timeoutSeconds=86400", nil)
		bed.Check(f.t, err)
		watches.Go(func() {
			defer response.Body.Close()
			var event struct{ Object json.RawMessage }
			for events := json.NewDecoder(response.Body); events.Decode(&event) == nil; {
				all.observe(event.Object, judge)
			}
			if ctx.Err() == nil {
				f.t.Errorf("the watch of %s ended, so failures went untimed", collection)
			}
		})
	}
	return all
}

func (f *failures) observe(object []byte, judge verdict) {
	var o struct {
		Kind     string
		Metadata bed.Meta
	}
	_ = json.Unmarshal(object, &o)
	key := o.Kind + " " + o.Metadata.Name
	if cluster := o.Metadata.Labels["cluster"]; cluster != "" { // its name has a port in it
		key = o.Kind + " " + cluster
	}
	cause, isWell := judge(object)
	f.mu.Lock()
	defer f.mu.Unlock()
	total := f.total[key]
	switch since, isFailing := f.since[key]; {
	case cause != "" && !isFailing:
		f.since[key], f.total[key] = time.Now(), failure{total.lasted, cause}
	case isWell && isFailing:
		delete(f.since, key)
		f.total[key] = failure{total.lasted + time.Since(since), total.cause}
	}
}

// expect returns an error unless each of these is failing.
func (f *failures) expect(keys ...string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range keys {
		if _, isFailing := f.since[key]; !isFailing {
			return fmt.Errorf("%s is not seen to fail", key)
		}
	}
	return nil
}

// take returns the failures since it was last called, or an error while one lasts.
func (f *failures) take() (map[string]failure, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key := range f.since {
		return nil, fmt.Errorf("%s still fails: %s", key, f.total[key].cause)
	}
	taken := f.total
	f.total = map[string]failure{}
	return taken, nil
}

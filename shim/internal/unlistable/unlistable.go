// Package unlistable finds the resources that a cluster advertises but lastingly won't list.
package unlistable

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/backoff"
	"github.com/watchproxy/watchproxy/shim/internal/discovery"
	"github.com/watchproxy/watchproxy/shim/internal/upstream"
	"github.com/watchproxy/watchproxy/status"
)

const (
	maxPrefixes = 256
	minInterval = 100 * time.Millisecond
)

// Options describe one cluster.
type Options struct {
	// Own carries the proxy's credential.
	Own        http.RoundTripper
	Configured []schema.GroupVersion
	// After is how long a failure must last.
	After time.Duration
	Log   zerolog.Logger
}

// Tracker surveys a cluster, and each kcp prefix that is in use.
type Tracker struct {
	opts Options

	mu       sync.Mutex
	prefixes *simplelru.LRU[string, failures]
}

// failures is replaced after each survey, never changed.
type failures map[schema.GroupVersionResource]failure

type failure struct {
	finding
	since  time.Time
	hidden bool
}

// New starts nothing.
func New(opts Options) *Tracker {
	prefixes, _ := simplelru.NewLRU[string, failures](maxPrefixes, nil) // fails only without a size
	prefixes.Add("", nil)
	return &Tracker{opts: opts, prefixes: prefixes}
}

// Run surveys until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	for {
		t.mu.Lock()
		prefixes := t.prefixes.Keys()
		t.mu.Unlock()
		for _, prefix := range prefixes {
			t.update(ctx, prefix)
		}
		if !backoff.Sleep(ctx, max(t.opts.After/2, minInterval)) {
			return
		}
	}
}

func (t *Tracker) update(ctx context.Context, prefix string) {
	findings, err := survey(ctx, discovery.Reader{Consumer: upstream.Client{Transport: t.opts.Own, Prefix: prefix}, Configured: t.opts.Configured})
	if ctx.Err() != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	before, tracked := t.prefixes.Peek(prefix)
	if !tracked {
		return
	}
	if err != nil {
		t.opts.Log.Debug().Err(err).Str("prefix", prefix).Msg("could not look for unlistable resources")
		findings = nil
		for resource := range before {
			findings = append(findings, finding{resource: resource, outcome: unclear})
		}
	}
	after := before.next(findings, time.Now(), t.opts.After)
	t.prefixes.Add(prefix, after)

	for resource, f := range after {
		if f.hidden && !before[resource].hidden {
			t.opts.Log.Warn().Str("resource", prefix+path(resource)).AnErr("cause", f.err).Msg("hiding an unlistable resource from discovery")
		}
	}
	for resource, f := range before {
		if f.hidden && !after[resource].hidden {
			t.opts.Log.Info().Str("resource", prefix+path(resource)).Msg("no longer hiding a resource from discovery")
		}
	}
}

// next hides what has failed in every survey for long enough. An unclear outcome
// restarts the wait, and leaves hidden what is hidden.
func (before failures) next(findings []finding, now time.Time, wait time.Duration) failures {
	after := failures{}
	for _, f := range findings {
		previous, failedBefore := before[f.resource]
		switch {
		case f.outcome == listed:
		case f.outcome == unclear:
			if previous.hidden {
				after[f.resource] = previous
			}
		case failedBefore:
			after[f.resource] = failure{f, previous.since, now.Sub(previous.since) >= wait}
		default:
			after[f.resource] = failure{finding: f, since: now}
		}
	}
	return after
}

// Hidden returns what to hide from a consumer, and from now on surveys its prefix, which the
// cluster must have served. Rights differ, so what the proxy is forbidden is hidden only from
// a consumer that is forbidden it too. Only resources that are relevant are considered.
func (t *Tracker) Hidden(ctx context.Context, consumer upstream.Client, relevant func(schema.GroupVersion) bool) ([]schema.GroupVersionResource, error) {
	t.mu.Lock()
	known, tracked := t.prefixes.Get(consumer.Prefix)
	if !tracked {
		t.prefixes.Add(consumer.Prefix, nil)
	}
	t.mu.Unlock()

	var candidates []failure
	for resource, f := range known {
		if f.hidden && relevant(resource.GroupVersion()) {
			candidates = append(candidates, f)
		}
	}
	hidden, err := upstream.Map(ctx, candidates, func(ctx context.Context, f failure) (schema.GroupVersionResource, error) {
		if f.outcome == forbidden && try(ctx, consumer, f.resource, "1").outcome != forbidden {
			return schema.GroupVersionResource{}, nil
		}
		return f.resource, nil
	})
	return slices.DeleteFunc(hidden, schema.GroupVersionResource.Empty), err
}

// Report lists what is hidden.
func (t *Tracker) Report() []status.Shim {
	t.mu.Lock()
	defer t.mu.Unlock()
	var report []status.Shim
	for _, prefix := range t.prefixes.Keys() {
		known, _ := t.prefixes.Peek(prefix)
		for resource, f := range known {
			if f.hidden {
				report = append(report, status.Shim{Endpoint: path(resource), Prefix: prefix, Detail: "hidden from discovery: " + f.err.Error()})
			}
		}
	}
	return report
}

func path(r schema.GroupVersionResource) string {
	if r.Resource == "" {
		return discovery.Path(r.GroupVersion())
	}
	return discovery.Path(r.GroupVersion()) + "/" + r.Resource
}

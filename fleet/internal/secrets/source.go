// Package secrets finds clusters in the Secrets of Argo CD and Cluster API, and follows their changes.
//
// Whoever writes a Secret is not trusted with the proxy's host. A Secret can name no file, and can run only
// a plugin that the Policy allows. A bad Secret is the fault of its cluster alone, and a cluster whose credential
// can't be used is served without one. While the Secrets can't be read, their clusters stay as they were.
package secrets

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kubeclient"
)

// Source follows the Secrets of some namespaces. Load may be called at any time; List and Run must not overlap.
type Source struct{ followers []*follower }

// New reads nothing yet. The transport takes relative URLs.
func New(transport http.RoundTripper, namespaces []string, policy Policy) *Source {
	client := kubeclient.Client{Transport: transport, SilenceTimeout: silenceTimeout, MaxBytes: maxListBytes}
	s := &Source{}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		for _, format := range []clustersecret.Format{clustersecret.ArgoCD, clustersecret.ClusterAPI} {
			s.followers = append(s.followers, &follower{client: client, namespace: namespace, format: format, policy: policy})
		}
	}
	return s
}

// List reads the Secrets once, and returns what it could not read.
func (s *Source) List(ctx context.Context) error {
	s.each(func(f *follower) { _ = f.list(ctx) }) // the follower keeps its error
	var errs []error
	for _, f := range s.followers {
		errs = append(errs, f.err)
	}
	return errors.Join(errs...)
}

// Run follows the Secrets until ctx ends.
func (s *Source) Run(ctx context.Context) { s.each(func(f *follower) { f.run(ctx) }) }

func (s *Source) each(do func(*follower)) {
	var tasks sync.WaitGroup
	for _, f := range s.followers {
		tasks.Go(func() { do(f) })
	}
	tasks.Wait()
}

// Load keeps the contract of fleet.Source.
func (s *Source) Load() ([]Entry, error) {
	var all []Entry
	var errs []error
	for _, f := range s.followers {
		entries, err := f.load()
		all, errs = append(all, entries...), append(errs, err)
	}
	return all, errors.Join(errs...)
}

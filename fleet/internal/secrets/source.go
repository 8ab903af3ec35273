// Package secrets finds clusters in the Secrets of Argo CD, Cluster API and Flux, and follows their changes.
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
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// An API server sends a bookmark every minute, so a watch that is silent for longer is suspect.
const silenceTimeout, maxBackoff = 75 * time.Second, 5 * time.Second

var secretsResource = schema.GroupVersionResource{Version: "v1", Resource: "secrets"}

// Source follows the Secrets of some namespaces. Load may be called at any time; List and Run must not overlap.
type Source struct {
	parts   []*part
	changed chan struct{}
}

// part is the Secrets of one namespace.
type part struct {
	secretsCopy
	reflector kube.Reflector[clustersecret.Secret]
}

// New reads nothing yet. The transport takes relative URLs.
func New(transport http.RoundTripper, namespaces []string, policy Policy) *Source {
	s := &Source{changed: make(chan struct{}, 1)}
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		collection := apipath.Collection{GroupVersionResource: secretsResource, Namespace: namespace}
		client := kube.Server{SilenceTimeout: silenceTimeout}.Client(transport, collection, string(wire.JSON))
		client.Query = clustersecret.Query()
		p := &part{secretsCopy: secretsCopy{namespace: namespace, policy: policy, changed: s.signal}}
		p.reflector = kube.Reflector[clustersecret.Secret]{
			Client: client, Copy: p, MaxBackoff: maxBackoff, RefusedPause: maxBackoff, Grace: maxBackoff,
		}
		s.parts = append(s.parts, p)
	}
	return s
}

// Changed has a value while there is an edit that its one receiver has not been told of.
func (s *Source) Changed() <-chan struct{} { return s.changed }

func (s *Source) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// List reads the Secrets once, and returns what it could not read.
func (s *Source) List(ctx context.Context) error {
	s.each(func(p *part) { p.SetState(kube.State{Verb: "list", Err: p.reflector.List(ctx)}) })
	var errs []error
	for _, p := range s.parts {
		errs = append(errs, p.err)
	}
	return errors.Join(errs...)
}

// Run follows the Secrets until ctx ends.
func (s *Source) Run(ctx context.Context) { s.each(func(p *part) { p.reflector.Run(ctx) }) }

func (s *Source) each(do func(*part)) {
	var tasks sync.WaitGroup
	for _, p := range s.parts {
		tasks.Go(func() { do(p) })
	}
	tasks.Wait()
}

// Load keeps the contract of fleet.Source.
func (s *Source) Load() ([]Entry, error) {
	var all []Entry
	var errs []error
	for _, p := range s.parts {
		entries, err := p.load()
		all, errs = append(all, entries...), append(errs, err)
	}
	return all, errors.Join(errs...)
}

package view

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/access"
)

// Mine returns the Reader of the built-in view, for cluster-wide reads of a resource that has namespaces.
// Its callers must be an access.Asker, as must those of Named.
func (r *Resolver) Mine() read.Reader {
	return reader{Resolver: r, name: apipath.MineView, find: r.mine, edited: context.Background()}
}

// Named returns the Reader of a view of the config file's. The requests must have the view's selectors already.
func (r *Resolver) Named(d *Definition, resource Resource) read.Reader {
	find := func(ctx context.Context, q access.Question) (*Scope, error) {
		return r.named(ctx, d, q, resource.HasNamespaces)
	}
	return reader{Resolver: r, name: d.Name, find: find, edited: d.Replaced}
}

// reader narrows the cache to what a view shows. It checks the rights itself, since a scope is made of them.
type reader struct {
	*Resolver
	name string
	find func(context.Context, access.Question) (*Scope, error)
	// edited ends when the view itself is changed.
	edited context.Context
}

// scoped is a list or a watch of a view, and what it covers.
type scoped struct {
	reader
	request read.Request
	scope   *Scope
	entry   Entry
}

func (v reader) begin(ctx context.Context, r read.Request) (s *scoped, err error) {
	s = &scoped{reader: v, request: r}
	s.scope, s.entry, err = s.resolve(ctx)
	if errors.Is(err, errRefused) {
		return nil, Refusal(source.NotAllowed, r.Caller)
	}
	return s, err
}

// resolve finds the scope as it is now, and enters it in the ledger.
func (s *scoped) resolve(ctx context.Context) (*Scope, Entry, error) {
	scope, err := s.find(ctx, s.Access.QuestionOf(&s.request))
	if err != nil {
		return nil, Entry{}, err
	}
	return scope, s.Enter(scope, s.request.Prefix+s.request.GroupResource().String()), nil
}

// ownNamespace is the narrowest part of the collection that the consumer is known to have a right to.
func (s *scoped) ownNamespace() string {
	if part := s.scope.Part(); part != nil && len(part.Sorted()) > 0 {
		return part.Sorted()[0]
	}
	return s.request.Namespace
}

// currentVersion returns a function that asks the cluster for its version: as the consumer, where that may read,
// and else as the proxy. A version that is no number is zero.
func (s *scoped) currentVersion(ctx context.Context) func() (uint64, error) {
	return func() (uint64, error) {
		client := kube.Server{}.Client(s.request.Caller, s.request.Collection, "")
		client.Namespace = s.ownNamespace()
		version, err := client.CurrentVersion(ctx)
		if apierrors.IsForbidden(err) && s.Rules().HasCredential {
			client.Transport = s.Own.Transport
			if version, asProxy := client.CurrentVersion(ctx); asProxy == nil {
				return wire.ParseVersion(version), nil
			}
		}
		return wire.ParseVersion(version), err
	}
}

// unshared refuses a read that can't be answered from what is shared, to a consumer that may not read the whole.
func (s *scoped) unshared(why source.Reason) *apierrors.StatusError {
	verb := "list"
	if s.request.Watch {
		verb = "watch"
	}
	return apierrors.NewForbidden(s.request.GroupResource(), "", fmt.Errorf(
		"the cluster refuses this consumer the %s across all namespaces, and the view %q has no shared stream "+
			"to narrow, because %s: ask for one namespace at a time", verb, s.name, why.Detail()))
}

// Refusal has the cluster refuse a request in its own words. If it no longer does, the consumer must ask again.
func Refusal(why source.Reason, consumer http.RoundTripper) read.Detour {
	return read.Detour{Miss: source.Miss(why), Transport: checked{next: consumer, isOver: func() bool { return true }}}
}

// checked fails a forwarded request that has succeeded, if its answer may by then show what the view does not.
type checked struct {
	next   http.RoundTripper
	isOver func() bool
	// mostRecent takes the version out of the request.
	mostRecent bool
}

func (t checked) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.mostRecent {
		r = r.Clone(r.Context())
		values := r.URL.Query()
		values.Del("resourceVersion")
		values.Del("resourceVersionMatch")
		r.URL.RawQuery = values.Encode()
	}
	response, err := t.next.RoundTrip(r)
	if err == nil && response.StatusCode < http.StatusMultipleChoices && t.isOver() {
		_ = response.Body.Close()
		return nil, errOvertaken
	}
	return response, err
}

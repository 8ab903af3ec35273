package secrets

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/clustersecret"
	"github.com/watchproxy/watchproxy/internal/diagnosis"
	"github.com/watchproxy/watchproxy/internal/kube"
)

// secretsCopy has the entries of one namespace. Only a list that succeeded, or an event, changes them.
type secretsCopy struct {
	namespace string
	policy    Policy
	changed   func()

	mu sync.Mutex
	// entries are by the names of their Secrets.
	entries map[string]Entry
	// authority is nil unless the namespace has one that can be read.
	authority         *clustersecret.Authority
	err, authorityErr error
}

func (c *secretsCopy) Replace(secrets []*clustersecret.Secret, _ uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.entries
	c.entries, c.authority, c.authorityErr = map[string]Entry{}, nil, nil
	for _, s := range secrets {
		c.putLocked(s, last)
	}
	c.changed()
}

func (c *secretsCopy) Apply(change watch.EventType, s *clustersecret.Secret) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, wasEntry := c.entries[s.Name]
	isAuthority := s.Name == clustersecret.AuthorityName
	switch {
	case change != watch.Deleted:
		c.putLocked(s, c.entries)
	case isAuthority:
		c.authority, c.authorityErr = nil, nil
	default:
		delete(c.entries, s.Name)
	}
	if _, isEntry := c.entries[s.Name]; wasEntry || isEntry || isAuthority {
		c.changed()
	}
}

func (c *secretsCopy) putLocked(s *clustersecret.Secret, last map[string]Entry) {
	switch format := clustersecret.FormatOf(s); {
	case s.Name == clustersecret.AuthorityName:
		c.authority, c.authorityErr = clustersecret.ParseAuthority(s)
	case format == nil || clustersecret.IsInCluster(s):
		delete(c.entries, s.Name)
	default:
		c.entries[s.Name] = newEntry(s, format, c.policy, last[s.Name])
	}
}

func (c *secretsCopy) SetState(s kube.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = nil
	if s.Err != nil {
		attempt := diagnosis.Attempt{Verb: s.Verb, Resource: secretsResource.GroupResource(), Namespace: c.namespace}
		c.err = fmt.Errorf("cluster Secrets are not followed: %s", diagnosis.Of(attempt, s.Err).Cause)
	}
}

// load returns the entries, and what is wrong with the copy or with entries that are served all the same.
func (c *secretsCopy) load() ([]Entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var entries []Entry
	errs := []error{c.err, c.authorityErr}
	for _, name := range slices.Sorted(maps.Keys(c.entries)) {
		e := c.entries[name]
		e.Secret.Authority = c.authority
		if _, isChosen := e.Secret.Choice(); isChosen || !e.needsChoice {
			entries, errs = append(entries, e), append(errs, e.fault)
		}
	}
	return entries, errors.Join(errs...)
}

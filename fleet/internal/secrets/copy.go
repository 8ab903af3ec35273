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

// secretsCopy has the entries of one format in one namespace. Only a list that succeeded, or an event, changes them.
type secretsCopy struct {
	namespace string
	format    clustersecret.Format
	policy    Policy

	mu sync.Mutex
	// entries are by the names of their Secrets.
	entries map[string]Entry
	err     error
}

func (c *secretsCopy) Replace(secrets []*clustersecret.Secret, _ uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.entries
	c.entries = map[string]Entry{}
	for _, s := range secrets {
		c.putLocked(s, last)
	}
}

func (c *secretsCopy) Apply(change watch.EventType, s *clustersecret.Secret) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change == watch.Deleted {
		delete(c.entries, s.Name)
	} else {
		c.putLocked(s, c.entries)
	}
}

func (c *secretsCopy) putLocked(s *clustersecret.Secret, last map[string]Entry) {
	if c.format.Name(s) == "" {
		delete(c.entries, s.Name)
		return
	}
	c.entries[s.Name] = newEntry(s, c.format, c.policy, last[s.Name])
}

func (c *secretsCopy) SetState(s kube.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = nil
	if s.Err != nil {
		attempt := diagnosis.Attempt{Verb: s.Verb, Resource: secretsResource.GroupResource(), Namespace: c.namespace}
		c.err = fmt.Errorf("%s's clusters are not followed: %s", c.format.Owner, diagnosis.Of(attempt, s.Err).Cause)
	}
}

// load returns the entries, and what is wrong with the copy or with entries that are served all the same.
func (c *secretsCopy) load() ([]Entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var entries []Entry
	errs := []error{c.err}
	for _, name := range slices.Sorted(maps.Keys(c.entries)) {
		entries, errs = append(entries, c.entries[name]), append(errs, c.entries[name].fault)
	}
	return entries, errors.Join(errs...)
}

package view

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/settings"
)

// Definition is a named view, from one edit of it to the next. It never changes.
type Definition struct {
	Name string
	// Replaced ends when the view is edited or removed.
	Replaced context.Context

	settings settings.View
	// generation tells it from every other definition, even an equal one.
	generation uint64
	// listed is nil unless the view names its namespaces.
	listed  *query.Namespaces
	replace context.CancelFunc
}

// PicksNamespaces reports whether the view may leave namespaces out.
func (d *Definition) PicksNamespaces() bool {
	return d.listed != nil || d.settings.NamespaceSelector != ""
}

// DropsManagedFields reports whether the view's objects have none.
func (d *Definition) DropsManagedFields() bool { return len(d.settings.Drop) > 0 }

// AddSelectors adds the view's selectors for a resource to a query, and reports whether there are any.
func (d *Definition) AddSelectors(values url.Values, resource schema.GroupResource) bool {
	labels := addSelectors(values, "labelSelector", d.settings.LabelSelectors, resource)
	return addSelectors(values, "fieldSelector", d.settings.FieldSelectors, resource) || labels
}

func addSelectors(values url.Values, parameter string, byGlob map[string]string, resource schema.GroupResource) bool {
	var terms []string
	for _, glob := range slices.Sorted(maps.Keys(byGlob)) {
		if (settings.Resources{glob}).Match(resource) {
			terms = append(terms, byGlob[glob])
		}
	}
	if terms == nil {
		return false
	}
	// The consumer's goes last, where an open bracket or an escape can't take ours in.
	if own := values.Get(parameter); strings.TrimSpace(own) != "" {
		terms = append(terms, own)
	}
	values.Set(parameter, strings.Join(terms, ","))
	return true
}

// Catalog has the named views of a proxy. The zero value has none. It is safe for concurrent use.
type Catalog struct {
	mu          sync.RWMutex
	byName      map[string]*Definition
	generations uint64
}

// Set replaces the views, and leaves alone those that have not changed. If one is invalid, it changes nothing.
func (c *Catalog) Set(views map[string]settings.View) error {
	for _, name := range slices.Sorted(maps.Keys(views)) {
		if err := views[name].Validate(name); err != nil {
			return fmt.Errorf("view %q: %w", name, err)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	next := make(map[string]*Definition, len(views))
	for name, v := range views {
		v = normalized(v)
		d := c.byName[name]
		if d == nil || !reflect.DeepEqual(d.settings, v) {
			c.generations++
			d = newDefinition(name, v, c.generations)
		}
		next[name] = d
	}
	for name, d := range c.byName {
		if next[name] != d {
			d.replace()
		}
	}
	c.byName = next
	return nil
}

// normalized returns a deep copy, in which the order of a list makes no difference.
func normalized(v settings.View) settings.View {
	v.Namespaces = slices.Compact(slices.Sorted(slices.Values(v.Namespaces)))
	v.Drop = slices.Compact(slices.Sorted(slices.Values(v.Drop)))
	v.LabelSelectors = maps.Collect(maps.All(v.LabelSelectors))
	v.FieldSelectors = maps.Collect(maps.All(v.FieldSelectors))
	return v
}

func newDefinition(name string, v settings.View, generation uint64) *Definition {
	d := &Definition{Name: name, settings: v, generation: generation}
	d.Replaced, d.replace = context.WithCancel(context.Background())
	if len(v.Namespaces) > 0 {
		d.listed = query.NewNamespaces(v.Namespaces...)
	}
	return d
}

// Get returns nil unless a named view has that name.
func (c *Catalog) Get(name string) *Definition {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byName[name]
}

// Names are those of all views, the built-in one first.
func (c *Catalog) Names() []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return append([]string{apipath.MineView}, slices.Sorted(maps.Keys(c.byName))...)
}

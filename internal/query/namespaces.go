package query

import (
	"cmp"
	"slices"
)

// Namespaces is a set of namespaces. It never changes. The nil set has every namespace.
type Namespaces struct {
	sorted []string
	has    map[string]bool
}

// NewNamespaces returns the set of exactly these names, which may be none.
func NewNamespaces(names ...string) *Namespaces {
	n := &Namespaces{has: make(map[string]bool, len(names))}
	for _, name := range names {
		if !n.has[name] {
			n.has[name], n.sorted = true, append(n.sorted, name)
		}
	}
	slices.SortFunc(n.sorted, CompareNamespaces)
	return n
}

// CompareNamespaces orders namespaces as the server's storage does, where each is followed by a slash.
func CompareNamespaces(a, b string) int { return cmp.Compare(a+"/", b+"/") }

// Has reports whether the namespace is in the set.
func (n *Namespaces) Has(name string) bool { return n == nil || n.has[name] }

// Sorted returns the names in storage order, for a set that is not nil. The caller must not change them.
func (n *Namespaces) Sorted() []string { return n.sorted }

package query

import (
	"cmp"
	"iter"
	"net/url"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// The field labels that the cache has indexes for. Every object has the first two, and they never change.
const (
	NameField      = "metadata.name"
	NamespaceField = "metadata.namespace"
	NodeField      = "spec.nodeName"
)

// Selector picks objects by labels and fields. The zero value picks all.
type Selector struct {
	// Labels and Fields are the consumer's own words.
	Labels, Fields string

	// parsed is nil for a selector with no words. Requests and their copies share it.
	parsed *terms
}

// terms are a selector as it is run. They never change.
type terms struct {
	// Each of these is nil if it would pick all.
	labels labels.Selector
	fields fields.Selector
	// fieldTerms are the requirements of fields, which would allocate them at each call.
	fieldTerms fields.Requirements
	// compiled is set for a long selector, and takes the place of labels.
	compiled *compiled
}

var noTerms terms

func (s *Selector) terms() *terms { return cmp.Or(s.parsed, &noTerms) }

// ParseSelector reads a label selector and a field selector.
func ParseSelector(labelSelector, fieldSelector string) (Selector, error) {
	if len(labelSelector)+len(fieldSelector) >= longSelector {
		return parseLong(words{labelSelector, fieldSelector})
	}
	return parse(labelSelector, fieldSelector)
}

func parse(labelSelector, fieldSelector string) (Selector, error) {
	if labelSelector == "" && fieldSelector == "" {
		return Selector{}, nil
	}
	s := Selector{Labels: labelSelector, Fields: fieldSelector, parsed: &terms{}}
	parsedLabels, err := labels.Parse(labelSelector)
	if err != nil {
		return s, err
	}
	if !parsedLabels.Empty() {
		s.parsed.labels = parsedLabels
	}
	parsedFields, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return s, err
	}
	if !parsedFields.Empty() {
		s.parsed.fields, s.parsed.fieldTerms = parsedFields, parsedFields.Requirements()
	}
	return s, nil
}

// Values returns the selectors as query parameters.
func (s *Selector) Values() url.Values {
	values := url.Values{}
	if s.Labels != "" {
		values.Set("labelSelector", s.Labels)
	}
	if s.Fields != "" {
		values.Set("fieldSelector", s.Fields)
	}
	return values
}

// Empty reports whether the selector picks every object.
func (s *Selector) Empty() bool { return !s.hasLabels() && s.terms().fields == nil }

func (s *Selector) hasLabels() bool {
	t := s.terms()
	return t.labels != nil || t.compiled != nil && len(t.compiled.labels) > 0
}

// FieldLabels yields the label of each of the field selector's terms.
func (s *Selector) FieldLabels() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, requirement := range s.terms().fieldTerms {
			if !yield(requirement.Field) {
				return
			}
		}
	}
}

// Evaluable reports whether an object's metadata is enough for Matches.
func (s *Selector) Evaluable() bool {
	for label := range s.FieldLabels() {
		if !IsMetadataField(label) {
			return false
		}
	}
	return true
}

// IsMetadataField reports whether a field label is the name's or the namespace's.
func IsMetadataField(label string) bool { return label == NameField || label == NamespaceField }

// IsMutable reports whether a change can make an object enter or leave the selector.
func (s *Selector) IsMutable() bool { return s.hasLabels() || !s.Evaluable() }

// Same reports whether two selectors are the same words.
func (s *Selector) Same(other *Selector) bool {
	return s.Labels == other.Labels && s.Fields == other.Fields
}

// Uses reports whether the selector mentions a field.
func (s *Selector) Uses(field string) bool {
	for _, requirement := range s.terms().fieldTerms {
		if requirement.Field == field {
			return true
		}
	}
	return false
}

// Pinned returns the one value that the selector allows a field, or "".
func (s *Selector) Pinned(field string) string {
	if s.terms().fields == nil {
		return ""
	}
	value, _ := s.terms().fields.RequiresExactMatch(field)
	return value
}

// Term is a label or a field with a value.
type Term struct {
	IsField    bool
	Key, Value string
}

// Anchor returns a term, other than the name and the namespace, that every object has which the selector picks.
// It is zero if there is none. A node is preferred, then any field: they tend to pick the fewest.
func (s *Selector) Anchor() Term {
	t := s.terms()
	if t.compiled != nil {
		return t.compiled.anchor
	}
	if node := s.Pinned(NodeField); node != "" {
		return Term{true, NodeField, node}
	}
	for _, term := range t.fieldTerms {
		if term.Operator != selection.NotEquals && !IsMetadataField(term.Field) {
			return Term{true, term.Field, term.Value}
		}
	}
	if t.labels == nil {
		return Term{}
	}
	labelTerms, _ := t.labels.Requirements()
	for _, term := range labelTerms {
		operator, values := term.Operator(), term.ValuesUnsorted()
		if len(values) == 1 && (operator == selection.Equals || operator == selection.DoubleEquals || operator == selection.In) {
			return Term{false, term.Key(), values[0]}
		}
	}
	return Term{}
}

// Matches reports whether the selector picks the object, which must be whole unless the selector is Evaluable.
// It runs for each watcher and event, and allocates nothing once the object has read its fields.
func (s *Selector) Matches(o *wire.Object) bool {
	t := s.terms()
	if t.compiled != nil {
		return t.compiled.matches(o)
	}
	return (t.fields == nil || t.fields.Matches((*objectFields)(o))) && (t.labels == nil || t.labels.Matches(&o.Labels))
}

// objectFields shows an object to a fields.Selector, without the map that a fields.Set would need.
type objectFields wire.Object

func (*objectFields) Has(string) bool { return true }

func (o *objectFields) Get(field string) string {
	switch field {
	case NameField:
		return o.Name
	case NamespaceField:
		return o.Namespace
	default:
		return (*wire.Object)(o).Field(field)
	}
}

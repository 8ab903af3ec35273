package query

import (
	"net/url"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// The fields that every object has, and so the only ones that we evaluate.
const (
	NameField      = "metadata.name"
	NamespaceField = "metadata.namespace"
)

// Selector picks objects by labels and fields. The zero value picks all.
type Selector struct {
	// Labels and Fields are the consumer's own words.
	Labels, Fields string

	// Each of these is nil if it would pick all.
	labels labels.Selector
	fields fields.Selector
	// fieldTerms are the requirements of fields, which would allocate them at each call.
	fieldTerms fields.Requirements
}

// ParseSelector reads a label selector and a field selector.
func ParseSelector(labelSelector, fieldSelector string) (Selector, error) {
	s := Selector{Labels: labelSelector, Fields: fieldSelector}
	parsedLabels, err := labels.Parse(labelSelector)
	if err != nil {
		return s, err
	}
	if !parsedLabels.Empty() {
		s.labels = parsedLabels
	}
	parsedFields, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return s, err
	}
	if !parsedFields.Empty() {
		s.fields, s.fieldTerms = parsedFields, parsedFields.Requirements()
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
func (s *Selector) Empty() bool { return s.labels == nil && s.fields == nil }

// Evaluable reports whether Matches knows every field that the selector uses.
func (s *Selector) Evaluable() bool {
	for _, requirement := range s.fieldTerms {
		if requirement.Field != NameField && requirement.Field != NamespaceField {
			return false
		}
	}
	return true
}

// Uses reports whether the selector mentions a field.
func (s *Selector) Uses(field string) bool {
	for _, requirement := range s.fieldTerms {
		if requirement.Field == field {
			return true
		}
	}
	return false
}

// Pinned returns the one value that the selector allows a field, or "".
func (s *Selector) Pinned(field string) string {
	if s.fields == nil {
		return ""
	}
	value, _ := s.fields.RequiresExactMatch(field)
	return value
}

// Matches reports whether an evaluable selector picks the object. It runs for each watcher and event,
// and allocates nothing.
func (s *Selector) Matches(o *wire.Object) bool {
	return (s.fields == nil || s.fields.Matches((*objectFields)(o))) && (s.labels == nil || s.labels.Matches(&o.Labels))
}

// objectFields shows an object to a fields.Selector, without the map that a fields.Set would need.
type objectFields wire.Object

func (*objectFields) Has(field string) bool { return field == NameField || field == NamespaceField }

func (o *objectFields) Get(field string) string {
	switch field {
	case NameField:
		return o.Name
	case NamespaceField:
		return o.Namespace
	}
	return ""
}

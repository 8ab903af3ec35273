package query

import (
	"math"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchproxy/watchproxy/internal/wire"
)

// longSelector is the length from which a selector is compiled. The library tries each term and value in turn, and
// a selector can have thousands. A compiled one costs a look-up for each of the object's labels, however long it is.
const longSelector = 256

// rule is all that a selector's terms say of one key.
type rule struct {
	required, forbidden bool
	// allowed is nil if any value is.
	allowed, denied sets.Set[string]
	// A numeric value must lie strictly between the bounds that are set.
	above, below *int64
}

func (r *rule) add(operator selection.Operator, values ...string) {
	switch operator {
	case selection.In, selection.Equals, selection.DoubleEquals:
		if r.allowed == nil {
			r.allowed = sets.New(values...)
		} else {
			r.allowed = r.allowed.Intersection(sets.New(values...))
		}
		r.required = true
	case selection.NotIn, selection.NotEquals:
		r.denied.Insert(values...)
	case selection.Exists:
		r.required = true
	case selection.DoesNotExist:
		r.forbidden = true
	case selection.GreaterThan:
		bound, _ := strconv.ParseInt(values[0], 10, 64) // the parser has checked it
		r.required, r.above = true, new(max(bound, valueOr(r.above, math.MinInt64)))
	case selection.LessThan:
		bound, _ := strconv.ParseInt(values[0], 10, 64)
		r.required, r.below = true, new(min(bound, valueOr(r.below, math.MaxInt64)))
	}
}

func valueOr(bound *int64, otherwise int64) int64 {
	if bound == nil {
		return otherwise
	}
	return *bound
}

func (r *rule) accepts(value string) bool {
	if r.forbidden || r.denied.Has(value) || r.allowed != nil && !r.allowed.Has(value) {
		return false
	}
	if r.above == nil && r.below == nil {
		return true
	}
	number, err := strconv.ParseInt(value, 10, 64)
	return err == nil && (r.above == nil || number > *r.above) && (r.below == nil || number < *r.below)
}

type rules map[string]*rule

func (all rules) of(key string) *rule {
	if all[key] == nil {
		all[key] = &rule{denied: sets.New[string]()}
	}
	return all[key]
}

// compiled is a long selector.
type compiled struct {
	labels, fields rules
	requiredLabels int
}

func (s *Selector) compile() {
	var labelTerms labels.Requirements
	if s.labels != nil {
		labelTerms, _ = s.labels.Requirements()
	}
	c := &compiled{labels: rules{}, fields: rules{}}
	for _, term := range labelTerms {
		c.labels.of(term.Key()).add(term.Operator(), term.ValuesUnsorted()...)
	}
	for _, term := range s.fieldTerms {
		c.fields.of(term.Field).add(term.Operator, term.Value)
	}
	for _, r := range c.labels {
		if r.required {
			c.requiredLabels++
		}
	}
	s.compiled = c
}

func (c *compiled) matches(o *wire.Object) bool {
	missing := c.requiredLabels
	for _, label := range o.Labels {
		r := c.labels[label.Key]
		if r != nil && !r.accepts(label.Value) {
			return false
		}
		if r != nil && r.required {
			missing--
		}
	}
	// These are few, since a selector reaches a store only with labels that the server accepts.
	for field, r := range c.fields {
		if !r.accepts((*objectFields)(o).Get(field)) {
			return false
		}
	}
	return missing == 0
}

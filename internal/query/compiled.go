package query

import (
	"maps"
	"math"
	"runtime"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/watchproxy/watchproxy/internal/wire"
)

const (
	// longSelector is the length from which a selector is compiled. The library tries each term and value in turn, and
	// a selector can have thousands. A compiled one costs a search for each of the object's labels.
	longSelector = 256
	// BytesPerByte is the most memory that a selector takes for each byte of its text.
	BytesPerByte = 24
)

// rule is all that a selector's terms say of one key.
type rule struct {
	key                 string
	required, forbidden bool
	// allowed is nil if any value is. Both are sorted.
	allowed, denied []string
	// A numeric value must lie strictly between the bounds that are set.
	above, below *int64
}

func has(sorted []string, value string) bool {
	_, found := slices.BinarySearch(sorted, value)
	return found
}

func (r *rule) add(operator selection.Operator, values ...string) {
	switch operator {
	case selection.In, selection.Equals, selection.DoubleEquals:
		if slices.Sort(values); r.allowed != nil {
			values = slices.DeleteFunc(values, func(value string) bool { return !has(r.allowed, value) })
		}
		r.required, r.allowed = true, values
	case selection.NotIn, selection.NotEquals:
		r.denied = append(r.denied, values...)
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
	if r.forbidden || has(r.denied, value) || r.allowed != nil && !has(r.allowed, value) {
		return false
	}
	if r.above == nil && r.below == nil {
		return true
	}
	number, err := strconv.ParseInt(value, 10, 64)
	return err == nil && (r.above == nil || number > *r.above) && (r.below == nil || number < *r.below)
}

// rules are sorted by key.
type rules []rule

func newRules(byKey map[string]*rule) rules {
	all := make(rules, 0, len(byKey))
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		slices.Sort(byKey[key].denied)
		all = append(all, *byKey[key])
	}
	return all
}

func (all rules) find(key string) *rule {
	i := sort.Search(len(all), func(i int) bool { return all[i].key >= key })
	if i == len(all) || all[i].key != key {
		return nil
	}
	return &all[i]
}

func ruleFor(byKey map[string]*rule, key string) *rule {
	if byKey[key] == nil {
		byKey[key] = &rule{key: key}
	}
	return byKey[key]
}

// compiled is a long selector. It never changes, and all requests with the same words share it.
type compiled struct {
	// selector is the one that has this.
	selector       Selector
	labels, fields rules
	requiredLabels int
	anchor         Term
}

// compile lets go of the library's form of the labels.
func (s *Selector) compile() {
	t := *s.terms()
	var labelTerms labels.Requirements
	if t.labels != nil {
		labelTerms, _ = t.labels.Requirements()
	}
	byLabel, byField := map[string]*rule{}, map[string]*rule{}
	for _, term := range labelTerms {
		ruleFor(byLabel, term.Key()).add(term.Operator(), term.ValuesUnsorted()...)
	}
	for _, term := range t.fieldTerms {
		ruleFor(byField, term.Field).add(term.Operator, term.Value)
	}
	c := &compiled{labels: newRules(byLabel), fields: newRules(byField), anchor: s.Anchor()}
	for _, r := range c.labels {
		if r.required {
			c.requiredLabels++
		}
	}
	t.compiled, t.labels, s.parsed = c, nil, &t
	c.selector = *s
}

func (c *compiled) matches(o *wire.Object) bool {
	missing := c.requiredLabels
	for _, label := range o.Labels {
		r := c.labels.find(label.Key)
		if r != nil && !r.accepts(label.Value) {
			return false
		}
		if r != nil && r.required {
			missing--
		}
	}
	// These are few, since a selector reaches a store only with labels that the server accepts.
	for i := range c.fields {
		if r := &c.fields[i]; !r.accepts((*objectFields)(o).Get(r.key)) {
			return false
		}
	}
	return missing == 0
}

// inUse has a weak.Pointer[compiled] for the words of each long selector that is in use.
var inUse sync.Map

// words are a label selector and a field selector.
type words [2]string

func findCompiled(w words) *compiled {
	if found, ok := inUse.Load(w); ok {
		return found.(weak.Pointer[compiled]).Value()
	}
	return nil
}

// compiling is held for a selector of hugeSelector bytes or more, whose parsing takes many times what is kept of it.
var compiling sync.Mutex

const hugeSelector = 4 << 10

func parseLong(w words) (Selector, error) {
	c := findCompiled(w)
	if c == nil && len(w[0])+len(w[1]) >= hugeSelector {
		compiling.Lock()
		defer compiling.Unlock()
		c = findCompiled(w)
	}
	if c != nil {
		return c.selector, nil
	}
	w = words{strings.Clone(w[0]), strings.Clone(w[1])} // they may be parts of a longer query
	s, err := parse(w[0], w[1])
	if err != nil {
		return s, err
	}
	s.compile()
	entry := weak.Make(s.parsed.compiled)
	inUse.Store(w, entry)
	runtime.AddCleanup(s.parsed.compiled, func(w words) { inUse.CompareAndDelete(w, entry) }, w)
	return s, nil
}

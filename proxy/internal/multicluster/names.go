package multicluster

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/proxy/internal/answer"
)

// suffixOf is what a cluster's namespaces and cluster-scoped names end in, as in shop@prod. Clients put those into
// paths, keys and selectors, so any byte of the cluster's name that means something there is written as ~XX.
func suffixOf(cluster string) string {
	suffix := []byte("@")
	for _, c := range []byte(cluster) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._:", c) >= 0 {
			suffix = append(suffix, c)
		} else {
			suffix = fmt.Appendf(suffix, "~%02X", c)
		}
	}
	return string(suffix)
}

// qualifierOf makes a cluster's objects the fleet's.
func qualifierOf(m Member) *wire.Qualifier {
	return &wire.Qualifier{Suffix: suffixOf(m.Name), Annotation: clusterAnnotation, Value: m.Name}
}

// split returns the plain name within a qualified one, and its member's name. That is "" for any other name.
func split(name string, members []Member) (plain, cluster string) {
	if at := strings.LastIndexByte(name, '@'); at > 0 {
		for _, m := range members {
			if name[at:] == suffixOf(m.Name) {
				return name[:at], m.Name
			}
		}
	}
	return name, ""
}

// router narrows a request to the cluster that its qualified names lead to.
type router struct {
	all []Member
	// chosen is "" until there has been such a name.
	chosen string
	err    error
}

// name returns a name as its cluster knows it.
func (r *router) name(name string) string {
	plain, cluster := split(name, r.all)
	if cluster != "" && r.chosen != "" && cluster != r.chosen {
		r.err = apierrors.NewBadRequest("this request has names of " + named([]string{r.chosen, cluster}) + ", and no object is in both")
	}
	r.chosen = cmp.Or(r.chosen, cluster)
	return plain
}

// namespace is name for a namespace, whose own name can't have an @.
func (r *router) namespace(namespace string) string {
	plain := r.name(namespace)
	if strings.Contains(plain, "@") {
		r.err = answer.NewStatus(http.StatusNotFound, fmt.Sprintf(
			"the namespace %q is of none of the token's clusters, which are listed at %s", namespace, apipath.ClustersRoot))
	}
	return plain
}

// path takes the qualifier out of an escaped path that leads to the target.
func (r *router) path(escaped string, t apipath.Target) string {
	segments := strings.Split(strings.TrimSuffix(escaped, "/"), "/")
	qualified, plain := t.Namespace, r.namespace(t.Namespace)
	if qualified == "" {
		qualified, plain = t.Name, r.name(t.Name)
	}
	if plain == qualified {
		return escaped
	}
	at := slices.IndexFunc(segments, func(segment string) bool {
		unescaped, _ := url.PathUnescape(segment)
		return unescaped == qualified
	})
	segments[at] = url.PathEscape(plain)
	return strings.Join(segments, "/")
}

// selector follows the terms that ask for a qualified name.
func (r *router) selector(q *read.Request) {
	for _, term := range termsOf(q) {
		if term.Operator != selection.NotEquals && isQualifiable(q, term.Field) {
			r.name(term.Value)
		}
	}
}

func (r *router) members() []Member {
	if r.chosen == "" {
		return r.all
	}
	return slices.DeleteFunc(slices.Clone(r.all), func(m Member) bool { return m.Name != r.chosen })
}

func termsOf(q *read.Request) fields.Requirements {
	if !strings.Contains(q.Selector.Fields, "@") {
		return nil
	}
	return fields.ParseSelectorOrDie(q.Selector.Fields).Requirements() // it has been parsed before
}

// isQualifiable is false of the name of an object in a namespace, which may have an @ of its own.
func isQualifiable(q *read.Request, field string) bool {
	return field != query.NameField || q.Namespace == ""
}

// selectorIn returns a request's selector as one cluster is to get it. A term about another's name leaves nothing out.
func selectorIn(q *read.Request, cluster string, all []Member) query.Selector {
	terms := termsOf(q)
	if terms == nil {
		return q.Selector
	}
	var kept []string
	for _, term := range terms {
		plain, of := split(term.Value, all)
		if !isQualifiable(q, term.Field) {
			plain, of = term.Value, ""
		}
		if of == "" || of == cluster {
			kept = append(kept, term.Field+string(term.Operator)+fields.EscapeValue(plain))
		}
	}
	selector, _ := query.ParseSelector(q.Selector.Labels, strings.Join(kept, ",")) // the same terms, or fewer
	return selector
}

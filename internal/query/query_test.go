package query_test

import (
	"errors"
	"net/url"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

const streaming = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"

var queries = []struct {
	raw               string
	err               error
	exact, wantsState bool
}{
	{raw: "watch=&timeoutSeconds=30&timeout=30s", wantsState: true},
	{raw: "watch=true&resourceVersion=0&allowWatchBookmarks=no", wantsState: true},
	{raw: "watch=true&resourceVersion=7&labelSelector=a+in+(b,c),!d"},
	{raw: streaming + "&resourceVersion=7", wantsState: true},
	{raw: "watch=1&sendInitialEvents=False&resourceVersionMatch=NotOlderThan"},
	{raw: "resourceVersion=7&limit=1", exact: true},
	{raw: "resourceVersion=0&limit=1&fieldSelector=metadata.name!=a"},
	{raw: "resourceVersion=7&limit=1&resourceVersionMatch=NotOlderThan"},
	{raw: "resourceVersion=7&resourceVersionMatch=Exact", exact: true},
	{raw: "pretty=true", err: query.ErrUnknown},
	{raw: "limit=1&limit=1", err: query.ErrInvalid},
	{raw: "limit=-1", err: query.ErrInvalid},
	{raw: "watch=1&timeoutSeconds=9223372036854775807", err: query.ErrInvalid},
	{raw: "continue=x&resourceVersion=7", err: query.ErrInvalid},
	{raw: "continue=x&resourceVersion=0", err: query.ErrInvalid},
	{raw: "watch=1&continue=x", err: query.ErrInvalid},
	{raw: "watch=1&resourceVersion=7&resourceVersionMatch=NotOlderThan", err: query.ErrInvalid},
	{raw: "resourceVersionMatch=NotOlderThan", err: query.ErrInvalid},
	{raw: "resourceVersion=7&resourceVersionMatch=Newest", err: query.ErrInvalid},
	{raw: "resourceVersion=0&resourceVersionMatch=Exact", exact: true},
	{raw: "sendInitialEvents=true", err: query.ErrInvalid},
	{raw: "watch=1&sendInitialEvents=true", err: query.ErrInvalid},
	{raw: "labelSelector=a+b", err: query.ErrInvalid},
}

func TestQueriesAreReadOrRefused(t *testing.T) {
	for _, c := range queries {
		values, _ := url.ParseQuery(c.raw)
		o, err := query.Parse(values)
		if !errors.Is(err, c.err) || err == nil && (o.Exact() != c.exact || (o.Watch && o.WantsState()) != c.wantsState) {
			t.Errorf("%s: got %+v and %v", c.raw, o, err)
		}
	}
}

// Whatever Parse accepts, the server's own decoder must read in the same way.
func FuzzQuery(f *testing.F) {
	for _, c := range queries {
		f.Add(c.raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		values, _ := url.ParseQuery(raw)
		got, err := query.Parse(values)
		if err != nil {
			return
		}
		var want metav1.ListOptions
		if err := metav1.Convert_url_Values_To_v1_ListOptions(&values, &want, nil); err != nil {
			t.Fatalf("the server refuses it: %v", err)
		}
		same := got.Watch == want.Watch && got.Bookmarks == want.AllowWatchBookmarks && got.Limit == want.Limit && got.Continue == want.Continue &&
			got.ResourceVersion == want.ResourceVersion && got.Match == want.ResourceVersionMatch &&
			got.Selector.Labels == want.LabelSelector && got.Selector.Fields == want.FieldSelector &&
			(want.TimeoutSeconds == nil || int64(got.Timeout/time.Second) == *want.TimeoutSeconds) &&
			(want.SendInitialEvents == nil || got.WantsState() == *want.SendInitialEvents)
		if !same {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestMatchingAllocatesNothing(t *testing.T) {
	selector, err := query.ParseSelector("a in (b,c)", "metadata.name=x,metadata.namespace!=m")
	object := &wire.Object{Name: "x", Namespace: "n", Labels: wire.Labels{{Key: "a", Value: "b"}}}
	if err != nil || !selector.Matches(object) {
		t.Fatalf("it does not match: %v", err)
	}
	if n := testing.AllocsPerRun(100, func() { selector.Matches(object) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzSelector(f *testing.F) {
	f.Add("a in (b,c),!d", "metadata.name=x", "x", "n", "a", "b")
	f.Add("a>1", "metadata.namespace!=n,metadata.name==", "", "m", "a", "2")
	f.Add("", `metadata.name=a\,b,spec.x=1`, "a,b", "", "", "")
	f.Fuzz(func(t *testing.T, labelSelector, fieldSelector, name, namespace, key, value string) {
		selector, err := query.ParseSelector(labelSelector, fieldSelector)
		if err != nil || !selector.Evaluable() {
			return
		}
		byLabels, _ := labels.Parse(labelSelector)
		byFields := fields.ParseSelectorOrDie(fieldSelector)
		want := byLabels.Matches(labels.Set{key: value}) && byFields.Matches(fields.Set{query.NameField: name, query.NamespaceField: namespace})
		if got := selector.Matches(&wire.Object{Name: name, Namespace: namespace, Labels: wire.Labels{{Key: key, Value: value}}}); got != want {
			t.Errorf("it matches: got %v, want %v", got, want)
		}
		// The pinned name is the one that the server authorizes.
		if pinned, _ := byFields.RequiresExactMatch(query.NameField); selector.Pinned(query.NameField) != pinned {
			t.Errorf("it pins %q, want %q", selector.Pinned(query.NameField), pinned)
		}
	})
}

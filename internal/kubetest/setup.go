package kubetest

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchproxy/watchproxy/internal/apipath"
	"github.com/watchproxy/watchproxy/internal/query"
	"github.com/watchproxy/watchproxy/internal/wire"
)

// Collection is the model's resource in a namespace, or in all.
func (c *Cluster) Collection(namespace string) apipath.Collection {
	resource := schema.GroupVersionResource{Version: "v1", Resource: c.Resource}
	return apipath.Collection{GroupVersionResource: resource, Namespace: namespace}
}

// Options reads a query, such as "watch=1&resourceVersion=11".
func Options(t *testing.T, rawQuery string) query.Options {
	t.Helper()
	values, err := url.ParseQuery(rawQuery)
	if err != nil {
		t.Fatal(err)
	}
	options, err := query.Parse(values)
	if err != nil {
		t.Fatal(err)
	}
	return options
}

// Pass lets virtual time go by, and everything that is due in it happen.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Outline writes events as "ADDED x/a 11, BOOKMARK 12".
func Outline(events []wire.Event) string {
	var words []string
	for _, e := range events {
		words = append(words, strings.Join(strings.Fields(fmt.Sprint(e.Type, " ", e.Object.Key, " ", e.Object.Version)), " "))
	}
	return strings.Join(words, ", ")
}

// Equal fails the test unless got is want.
func Equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

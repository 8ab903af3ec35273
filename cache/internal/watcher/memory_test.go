package watcher

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"
	"weak"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
)

func TestADedicatedWatchPassesItsStateOnAsItArrives(t *testing.T) {
	const count, readAhead = 40, 256 << 10
	item := `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"%d","resourceVersion":"3"},"x":"` +
		strings.Repeat("x", readAhead/4) + `"}`
	var items []string
	for i := range count {
		items = append(items, fmt.Sprintf(item, i))
	}
	for name, layout := range map[string]string{
		"the version first": `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"11"},"items":[%s]}`,
		"the version last":  `{"apiVersion":"v1","items":[%s],"kind":"PodList","metadata":{"resourceVersion":"11"}}`,
	} {
		inLab(t, "pods", func(t *testing.T, l *lab) {
			document := strings.NewReader(fmt.Sprintf(layout, strings.Join(items, ",")))
			l.own.Set(kubetest.Faults{Answer: func(r kubetest.Request) (response *http.Response) {
				if r.Verb == "list" {
					response = kubetest.Response(http.StatusOK, "")
					response.Body = io.NopCloser(document)
				}
				return response
			}})
			w := l.open("allowWatchBookmarks=1&resourceVersionMatch=NotOlderThan&sendInitialEvents=true", source.Gateway)
			if read := int(document.Size()) - document.Len(); read > 2*readAhead {
				t.Errorf("%s: %d bytes were read before the consumer took any", name, read)
			}
			l.model.Put("x/b", "red")
			c := l.read(w)
			pass(time.Second)
			for range count {
				kubetest.Equal(t, name, (<-c.events).Type, watch.Added)
			}
			c.expect("BOOKMARK 11, ADDED x/b 12", source.Gateway)
		})
	}
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func TestADedicatedWatchKeepsNoneOfTheStateThatItHasSent(t *testing.T) {
	item := `{"metadata":{"name":"a","resourceVersion":"3"},"x":"` + strings.Repeat("x", 300<<10) + `"}`
	start := `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"11"},"items":[` + item + `,`
	inLab(t, "pods", func(t *testing.T, l *lab) {
		var sent weak.Pointer[wire.Object]
		isKept := true
		wait := readFunc(func([]byte) (int, error) {
			runtime.GC()
			isKept = sent.Value() != nil
			return 0, io.EOF
		})
		l.own.Set(kubetest.Faults{Answer: func(r kubetest.Request) (response *http.Response) {
			if r.Verb == "list" {
				response = kubetest.Response(http.StatusOK, "")
				response.Body = io.NopCloser(io.MultiReader(strings.NewReader(start), wait, strings.NewReader(item+"]}")))
			}
			return response
		}})
		w := l.open("resourceVersionMatch=NotOlderThan&sendInitialEvents=true&allowWatchBookmarks=1", source.Gateway)
		defer w.Close()
		for range 2 {
			batch, err := w.Next()
			if err != nil {
				t.Fatal(err)
			}
			sent = weak.Make(batch.Events()[0].Object)
			batch.Reset()
		}
		if isKept {
			t.Error("the first object was alive while the second was awaited")
		}
	})
}

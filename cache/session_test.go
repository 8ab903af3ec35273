package cache

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

// sessionLab is one replica with session reads, and what its answers have told of each object so far.
type sessionLab struct {
	*Cache
	t     *testing.T
	rand  *rand.Rand
	model *kubetest.Cluster
	link  *kubetest.Link
	// told has, for each key, the earliest version of the cluster that would explain all the answers.
	told  map[string]uint64
	trace []string
	hits  int
}

var sessionKeys = []string{"x/a", "x/b", "y/a"}

func inSessionLab(t *testing.T, seed uint64, test func(*sessionLab)) {
	synctest.Test(t, func(t *testing.T) {
		model := kubetest.NewCluster("pods")
		l := &sessionLab{t: t, rand: rand.New(rand.NewPCG(seed, 0)), model: model, link: model.NewLink()}
		l.told = map[string]uint64{}
		config := settings.DefaultCluster()
		config.SessionReads = settings.Resources{"pods"}
		config.Streams.MergeSelectors, config.Streams.MergeNamespaces = pick(l.rand, 0, 2, 5), pick(l.rand, 0, 2)
		l.Cache = New(Options{
			Own: read.Own{Transport: l.link}, Identity: unnamed, Rules: sharingAll(config),
			Budget: budget.New(1<<30, 100), Metrics: metrics.New(),
		})
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { l.Run(ctx) })
		test(l)
	})
}

func (l *sessionLab) request(namespace, query string) read.Request {
	r := read.Request{Collection: l.model.Collection(namespace), Options: kubetest.Options(l.t, query)}
	r.Accept, r.Caller, r.Preference.Encoding = string(wire.JSON), readtest.Caller{RoundTripper: l.model.NewLink()}, wire.JSON
	return r
}

// tell checks that an answer about a key, the zero item for none, is no older than those before it.
func (l *sessionLab) tell(what, key string, selection kubetest.Selection, shown kubetest.Item) {
	l.trace = append(l.trace, fmt.Sprintf("%s: %s is %v", what, key, shown))
	for version := l.told[key]; version <= l.model.Version(); version++ {
		if l.model.State(version, selection)[key] == shown {
			l.told[key] = version
			return
		}
	}
	l.t.Fatalf("%s\nthat has not been so since version %d", strings.Join(l.trace, "\n"), l.told[key])
}

type cannedAnswer struct{ response *http.Response }

func (a cannedAnswer) RoundTrip(*http.Request) (*http.Response, error) { return a.response, nil }

func (l *sessionLab) observe(method, path string, code int, body string) {
	l.trace = append(l.trace, fmt.Sprint(method, " ", path, " ", code, " ", body))
	_, _ = l.Observe(cannedAnswer{kubetest.Response(code, body)}).RoundTrip(httptest.NewRequest(method, path, nil))
}

// forward shows the cache the cluster's answer about an object, which is the zero item if there is none.
func (l *sessionLab) forward(method, key, query string, it kubetest.Item) {
	namespace, name, _ := strings.Cut(key, "/")
	code, body := http.StatusOK, fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"%d"}}`, name, it.Version)
	if it.Key == "" {
		body = `{"kind":"Status","apiVersion":"v1"}`
	}
	if it.Key == "" && method == http.MethodGet {
		code = http.StatusNotFound
	}
	l.observe(method, l.model.Collection(namespace).Path()+"/"+name+query, code, body)
}

func (l *sessionLab) at(version uint64, key string) kubetest.Item {
	return l.model.State(version, kubetest.Selection{})[key]
}

func (l *sessionLab) write(key string, own bool) {
	method := http.MethodPut
	if l.rand.IntN(3) == 0 {
		method = http.MethodDelete
		l.model.Remove(key)
	} else {
		l.model.Put(key, pick(l.rand, "red", "blue"))
	}
	if own {
		l.told[key] = l.model.Version()
		l.forward(method, key, "", l.at(l.model.Version(), key))
	}
}

func (l *sessionLab) get(key string) {
	namespace, name, _ := strings.Cut(key, "/")
	shown := l.at(l.model.Version(), key)
	r := l.request(namespace, "fieldSelector=metadata.name="+name)
	r.Name = name
	page, err := l.List(l.t.Context(), r)
	if err == nil {
		l.hits++
		shown = kubetest.ItemOf(page.Items[0])
	} else {
		l.forward(http.MethodGet, key, "", shown)
	}
	l.tell(fmt.Sprint("get, miss ", err), key, kubetest.Selection{}, shown)
}

func (l *sessionLab) list(selection kubetest.Selection) {
	query := ""
	if selection.Colour != "" {
		query = pick(l.rand, "labelSelector=colour=", "fieldSelector=spec.nodeName=") + selection.Colour
	}
	r := l.request(selection.Namespace, query)
	shown := map[string]kubetest.Item{}
	page, err := l.List(l.t.Context(), r)
	if err == nil {
		for _, o := range page.Items {
			shown[o.Key] = kubetest.ItemOf(o)
		}
	} else {
		shown = l.model.State(l.model.Version(), selection)
		l.observe(http.MethodGet, r.Path(), http.StatusOK, "{}")
	}
	if err == nil && page.Reason == source.Session {
		l.hits++
	}
	for _, key := range sessionKeys {
		l.tell(fmt.Sprint("list ", selection, ", miss ", err), key, selection, shown[key])
	}
}

func (l *sessionLab) step() {
	switch key, n := pick(l.rand, sessionKeys...), l.rand.IntN(20); {
	case n < 5:
		l.write(key, n < 3)
	case n < 10:
		l.get(key)
	case n < 14:
		namespace, colour := pick(l.rand, "", "x", "x"), pick(l.rand, "", "red", "red", "blue")
		l.list(kubetest.Selection{Namespace: namespace, Colour: colour})
	case n < 16:
		deaf := l.rand.IntN(3) > 0
		l.link.Change(func(f *kubetest.Faults) { f.Deaf = deaf })
	case n < 17: // the server's own cache lags
		l.forward(http.MethodGet, key, "?resourceVersion=0", l.at(l.model.Version()-l.rand.Uint64N(4), key))
	case n < 18:
		l.model.WriteElsewhere()
	default:
		kubetest.Pass(pick(l.rand, time.Second, 5*time.Second))
	}
	kubetest.Pass(time.Millisecond)
}

func TestSessionReadsHoldOwnWritesAndNeverGoBackWhateverStreamsThereAre(t *testing.T) {
	const runs, steps = 100, 60
	hits := 0
	for seed := range uint64(runs) {
		inSessionLab(t, seed, func(l *sessionLab) {
			l.trace = append(l.trace, fmt.Sprint("seed ", seed))
			for range steps {
				l.step()
			}
			hits += l.hits
		})
	}
	if hits < runs {
		t.Errorf("only %d reads came from a stream", hits)
	}
}

func TestAStreamThatBeginsInThePastAnswersNoGetUntilItHasCaughtUp(t *testing.T) {
	inSessionLab(t, 0, func(l *sessionLab) {
		past := l.model.Put("x/a", "red")
		now := l.model.Put("x/a", "red")
		l.link.Set(kubetest.Faults{Deaf: true})
		resuming := l.request("x", fmt.Sprint("watch=1&labelSelector=colour=red&resourceVersion=", past))
		watcher, err := readtest.Open(l.t.Context(), l, resuming)
		if err != nil {
			l.t.Fatal(err)
		}
		defer watcher.Close()
		get := l.request("x", "resourceVersion=0&fieldSelector=metadata.name=a")
		get.Name = "a"
		if page, err := l.List(l.t.Context(), get); err == nil {
			l.t.Fatalf("it answered with version %d, from before it began", page.Items[0].Version)
		}

		l.link.Set(kubetest.Faults{})
		kubetest.Pass(time.Second)
		page, err := l.List(l.t.Context(), get)
		if err != nil {
			l.t.Fatal(err)
		}
		kubetest.Equal(l.t, "the version", page.Items[0].Version, now)
	})
}

func TestASuccessorAnswersNoSessionReadUntilItsPredecessorsWritesAreOver(t *testing.T) {
	inSessionLab(t, 0, func(l *sessionLab) {
		l.session.ExpectUnseenWrites()
		l.model.Put("x/a", "red")
		start := time.Now()
		for l.hits == 0 && time.Since(start) < time.Minute {
			l.get("x/a")
			kubetest.Pass(time.Second)
		}
		if waited := time.Since(start); waited < 35*time.Second || l.hits == 0 {
			l.t.Errorf("%d reads came from the stream after %s", l.hits, waited)
		}
	})
}

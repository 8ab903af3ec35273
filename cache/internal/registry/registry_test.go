package registry

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/watchproxy/watchproxy/cache/internal/stream"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const maxStreams = 8

// lab is a registry in front of the model, which has one object in each of the namespaces n0 to n9.
type lab struct {
	*Registry
	t     *testing.T
	model *kubetest.Cluster
	link  *kubetest.Link
}

func inLab(t *testing.T, test func(*testing.T, *lab)) {
	synctest.Test(t, func(t *testing.T) {
		l := &lab{t: t, model: kubetest.NewCluster("pods")}
		l.link = l.model.NewLink()
		for i := range 10 {
			l.model.Put(fmt.Sprintf("n%d/a", i), "red")
		}
		l.Registry = New(Config{AsProxy: l.link, Cluster: &stream.Cluster{
			Identity: func() string { return "" }, Tuning: settings.DefaultCluster().Streams,
			Budget: budget.New(1<<30, maxStreams).NewAccount(), Slots: stream.NewListSlots(4), Received: new(atomic.Uint64),
			Metrics: metrics.New(), OnPanic: func(cause any) { t.Error(cause) },
		}})
		defer l.Close()
		test(t, l)
	})
}

func (l *lab) request(namespace, query string) *Request {
	r := &Request{Collection: l.model.Collection(namespace), Options: kubetest.Options(l.t, query)}
	r.Caller, r.Preference.Encoding = readtest.Caller{}, wire.JSON
	return r
}

// watch holds the stream for a watch in a namespace.
func (l *lab) watch(namespace string) *stream.Stream {
	l.t.Helper()
	return l.hold(namespace, "watch=1")
}

// pass lets time go by, with a sweep in each second.
func (l *lab) pass(d time.Duration) {
	for range d / time.Second {
		kubetest.Pass(time.Second)
		l.Sweep()
	}
	synctest.Wait()
}

// expectStreams takes their namespaces, with * for all, and ? after one that has a selector.
func (l *lab) expectStreams(want string) {
	l.t.Helper()
	var scopes []string
	for _, s := range l.Streams() {
		report, _ := s.Report()
		scope := cmp.Or(report.Namespace, "*")
		if report.LabelSelector+report.FieldSelector != "" {
			scope += "?"
		}
		scopes = append(scopes, scope)
	}
	slices.Sort(scopes)
	kubetest.Equal(l.t, "the streams", strings.Join(scopes, " "), want)
}

func TestAStreamOutlivesItsLastUseByTheIdleTimeout(t *testing.T) {
	inLab(t, func(_ *testing.T, l *lab) {
		l.watch("n0")
		l.watch("n1").Release()
		l.watch("made-up").Release()
		l.pass(briefly)
		l.expectStreams("made-up n0 n1")
		l.pass(time.Second)
		l.expectStreams("n0 n1")
		l.pass(l.config.Tuning.IdleTimeout - briefly - time.Second)
		l.expectStreams("n0 n1")
		l.pass(time.Second)
		l.expectStreams("n0")
	})
}

func TestNamespacesMergeIntoOneStreamOnceItCoversThem(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		for i := range l.config.Tuning.MergeNamespaces - 1 {
			l.watch(fmt.Sprint("n", i))
		}
		l.model.WriteElsewhere()
		wide := l.watch("n9")
		l.pass(time.Second)
		l.expectStreams("* n0 n1 n2 n3")
		l.pass(2 * time.Second)
		l.expectStreams("*")
		kubetest.Equal(t, "the stream of a namespace", l.watch("n0"), wide)
	})
}

func TestNamespacesStayApartWhereTheProxyMayNotReadThemAll(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		wideLists := 0
		l.link.Set(kubetest.Faults{Answer: func(r kubetest.Request) *http.Response {
			if r.Path != "/api/v1/pods" {
				return nil
			}
			wideLists++
			return kubetest.Response(http.StatusForbidden, "")
		}})
		for i := range 7 {
			s := l.watch(fmt.Sprint("n", i))
			kubetest.Equal(t, "live", s.View().Live(), true)
		}
		l.pass(10 * time.Second)
		kubetest.Equal(t, "cluster-wide lists", wideLists, 1)
		for _, s := range l.Streams() {
			if report, shown := s.Report(); shown && report.LastError != nil {
				t.Errorf("a refusal that nobody asked for is a fault: %v", report.LastError)
			}
		}
	})
}

func TestAtTheLimitOfStreamsTheLongestIdleGoes(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.config.Tuning.MergeNamespaces = 0
		var held []*stream.Stream
		for i := range maxStreams {
			held = append(held, l.watch(fmt.Sprint("n", i)))
		}
		_, err := l.Hold(t.Context(), l.request("n9", ""))
		kubetest.Equal[error](t, "one more", err, source.Miss(source.TooManyStreams))
		for _, i := range []int{3, 2} {
			held[i].Release()
			l.pass(time.Second)
		}
		l.watch("n9")
		l.pass(0)
		l.expectStreams("n0 n1 n2 n4 n5 n6 n7 n9")
	})
}

func TestOnlyWhatDiscoveryListsGetsAStream(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		r := l.request("", "")
		r.Resource = "unicorns"
		_, err := l.Hold(t.Context(), r)
		kubetest.Equal[error](t, "an unknown resource", err, source.Miss(source.UnknownResource))
		for code, reason := range map[int]source.Reason{403: source.ProxyNotAllowed, 503: source.StreamDown} {
			l.link.Set(kubetest.Faults{Answer: kubetest.Refuse(code)})
			_, err = l.Hold(t.Context(), l.request("", ""))
			kubetest.Equal[error](t, "a failure of discovery", err, source.Miss(reason))
		}
		l.expectStreams("")
		l.link.Set(kubetest.Faults{})
		l.watch("")
		l.expectStreams("*")
	})
}

func TestAResourceThatIsGoneIsDescribedAgain(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		l.watch("")
		l.link.Set(kubetest.Faults{Answer: kubetest.Refuse(http.StatusNotFound)})
		l.link.Cut()
		l.pass(l.config.Tuning.NotFoundTimeout + 5*time.Second)
		l.expectStreams("")
		_, err := l.Hold(t.Context(), l.request("", ""))
		kubetest.Equal[error](t, "the next request", err, source.Miss(source.UnknownResource))
	})
}

func (l *lab) hold(namespace, query string) *stream.Stream {
	l.t.Helper()
	s, err := l.HoldLoaded(l.t.Context(), l.request(namespace, query))
	if err != nil {
		l.t.Fatal(err)
	}
	return s
}

func TestAStreamThatHasServedOneListStopsAfterAMinute(t *testing.T) {
	inLab(t, func(_ *testing.T, l *lab) {
		for _, namespace := range []string{"n0", "n1", "n1"} {
			l.hold(namespace, "").Release()
		}
		l.pass(trialPeriod)
		l.expectStreams("n0 n1")
		l.pass(time.Second)
		l.expectStreams("n1")
	})
}

func TestASelectorStaysUpstreamUntilThereAreSeveral(t *testing.T) {
	inLab(t, func(t *testing.T, l *lab) {
		for i := range l.config.Tuning.MergeSelectors - 1 {
			for range 2 {
				s := l.hold("", fmt.Sprint("watch=1&fieldSelector=spec.nodeName=node", i))
				kubetest.Equal(t, "objects", s.Stats().Objects, 0)
			}
		}
		l.expectStreams("*? *? *? *?")
		kubetest.Equal(t, "objects", l.hold("", "watch=1&labelSelector=colour=blue").Stats().Objects, 10)
		l.pass(time.Second)
		l.expectStreams("*")
	})
}

func TestStreamsWidenOnlyInTheWayThatTheirConsumersDiffer(t *testing.T) {
	for want, request := range map[string]func(i int) (namespace, name string){
		"*?": func(i int) (string, string) { return fmt.Sprint("n", i), "a" },
		"n0": func(i int) (string, string) { return "n0", fmt.Sprint("a", i) },
		"*":  func(i int) (string, string) { return fmt.Sprint("n", i), fmt.Sprint("a", i) },
	} {
		inLab(t, func(_ *testing.T, l *lab) {
			for i := range 7 {
				namespace, name := request(i)
				l.hold(namespace, "watch=1&fieldSelector=metadata.name="+name)
			}
			l.pass(time.Second)
			l.expectStreams(want)
		})
	}
}

package stream

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/watchproxy/watchproxy/cache/internal/store"
	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kube"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/wire"
	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var pass = kubetest.Pass

// lab is one stream in front of the model, which begins with x/a at version 11. The timers are the defaults.
type lab struct {
	*Stream
	t      *testing.T
	model  *kubetest.Cluster
	link   *kubetest.Link
	setup  Config
	cursor *store.Cursor
	ending chan error
	panics atomic.Int64
}

// inLab runs a test in virtual time. The test may edit the setup before it starts the stream.
func inLab(t *testing.T, resource string, test func(*testing.T, *lab)) {
	synctest.Test(t, func(t *testing.T) {
		l := &lab{t: t, model: kubetest.NewCluster(resource), ending: make(chan error, 1)}
		l.link = l.model.NewLink()
		l.model.Put("x/a", "red")
		tuning, format := settings.DefaultCluster().Streams, wire.Format{Encoding: wire.JSON}
		server := kube.Server{SilenceTimeout: tuning.SilenceTimeout}
		l.setup = Config{
			Cluster: &Cluster{
				Identity: func() string { return "" }, Tuning: tuning, Budget: budget.New(1<<30, 10).NewAccount(), Slots: NewListSlots(1),
				Received: new(atomic.Uint64), Metrics: metrics.New(), OnPanic: func(any) { l.panics.Add(1) },
			},
			Client: server.Client(l.link, l.model.Collection(""), format.Accept()), Format: format,
			Resource: kube.Resource{Kind: "Pod", Namespaced: true, Watchable: true, BuiltIn: true},
		}
		test(t, l)
	})
}

// start runs the stream for a consumer, and opens a cursor if it loads.
func (l *lab) start() {
	l.Stream = New(l.setup)
	l.setup.Budget.Admit(l.Stream)
	l.Demand()
	l.Hold()
	go func() { l.ending <- l.Run(l.t.Context()) }()
	pass(time.Second)
	l.reopen()
}

func (l *lab) reopen() {
	if st := l.View().Store; st != nil {
		_, l.cursor = st.Begin(&store.Filter{})
	}
}

// read returns the cursor's events, or its error. It takes no time.
func (l *lab) read() (string, error) {
	ctx, cancel := context.WithCancel(l.t.Context())
	defer cancel()
	var batch wire.Batch
	done := make(chan error, 1)
	go func() { done <- l.cursor.Read(ctx, &batch) }()
	synctest.Wait()
	cancel()
	err := <-done
	if err == context.Canceled { //nolint:errorlint // it is our own cause
		err = nil
	}
	return kubetest.Outline(batch.Events()), err
}

func (l *lab) expectEvents(want string) {
	l.t.Helper()
	synctest.Wait()
	if got, err := l.read(); got != want || err != nil {
		l.t.Errorf("the cursor got %q, %v; want %q", got, err, want)
	}
}

func (l *lab) expectEnd(is func(error) bool) {
	l.t.Helper()
	if got, err := l.read(); !is(err) {
		l.t.Errorf("the cursor got %q, %v", got, err)
	}
}

func (l *lab) expectState(want status.StreamState) {
	l.t.Helper()
	if report, _ := l.Report(); report.State != want {
		l.t.Errorf("the stream is %s, want %s; its error is %v", report.State, want, report.LastError)
	}
}

func (l *lab) expectLists(want int) {
	l.t.Helper()
	kubetest.Equal(l.t, "lists", l.link.Count("list"), want)
}

// fail sets the link's faults, and cuts the open watch.
func (l *lab) fail(faults kubetest.Faults) {
	l.link.Set(faults)
	l.link.Cut()
}

func (l *lab) heal() { l.link.Set(kubetest.Faults{}) }

package statusview

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

func count(minute, total uint64) status.Count { return status.Count{Minute: minute, Total: total} }

func busyView(t *testing.T, filter Filter) View {
	view, err := filter.Apply(status.Report{Clusters: []status.Cluster{{
		Name: "edge",
		Top: []status.Usage{{
			User: "bob\x1b[2J", Requests: count(40, 40), Load: count(40, 40), Upstream: count(41, 41),
			Causes: []status.Cause{{Reason: "write", Requests: count(40, 40)}, {Reason: "review", Requests: count(1, 1)}},
		}},
	}, {
		Name: "prod", Consumers: []status.Consumer{{User: "alice", Resource: "pods"}},
		Balance: status.Balance{
			Watches: 1, UpstreamWatches: 5, Requests: count(4, 900), UpstreamRequests: count(9, 30),
			Bytes: count(20<<10, 1<<30), UpstreamBytes: count(7, 7), Reviews: count(2, 3), Own: count(7, 27),
			Added: status.Latency{{Seconds: 0.0002, Requests: count(1, 1)}},
		},
		Top: []status.Usage{{
			User: "alice", UserAgent: "manager/v0.0.0 (linux/amd64) kubernetes/$Format/leader-election", Watches: 1,
			Requests: count(4, 900), Cached: count(3, 900), Bytes: count(20<<10, 1<<30), Events: count(10, 10),
			Load: count(5, 9000), Causes: []status.Cause{{Reason: "review", Requests: count(0, 3)}},
			Overhead: count(9, 27), Latency: status.Latency{{Seconds: 0.0015, Requests: count(3, 899)}, {Seconds: 2, Requests: count(1, 1)}},
		}},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	return view
}

func printTop(t *testing.T, top Top, filter Filter) string {
	var out strings.Builder
	if err := top.Print(&out, busyView(t, filter), 0); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTopShowsALossAndTheHeaviestOfAllClustersFirst(t *testing.T) {
	const want = `Asked of the proxy -> sent to the cluster, in the last minute:
CLUSTER  OPEN-WATCHES  REQUESTS  BYTES      FOR-CONSUMERS  REVIEWS  OWN   ADDED
<all>    1 -> 5        4 -> 9    20Ki -> 7  0              2        7     0.2ms
prod     1 -> 5        4 -> 9    20Ki -> 7  0              2        7     0.2ms
edge     0 -> 0        0 -> 0    0 -> 0     0              0        0     -

Consumers, in the last minute:
CLUSTER  USER          AGENT                    WATCHES  REQUESTS  BYTES  EVENTS  P50    P99   UPSTREAM  WHY
edge     "bob\x1b[2J"  <none>                   0        40        0      0       -      -     41        write 40, review 1
prod     alice         manager leader-election  1        4         20Ki   10      1.5ms  2s    9         overhead 9
`
	if got := printTop(t, Top{}, Filter{}); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	for _, top := range []Top{{Total: true}, {Sort: "events"}, {Sort: "latency"}} {
		if got := printTop(t, top, Filter{}); strings.Index(got, "alice") > strings.Index(got, "bob") {
			t.Errorf("%+v:\n%s", top, got)
		}
	}
	for _, filter := range []Filter{{User: "alice"}, {Resources: settings.Resources{"pods"}}, {Namespace: "web"}} {
		if got := printTop(t, Top{}, filter); !strings.Contains(got, "alice") || strings.Contains(got, "bob") {
			t.Errorf("%+v:\n%s", filter, got)
		}
	}
}

func TestAConsumerOfManyClustersIsOneRowAndIdleOnesHaveNone(t *testing.T) {
	var view View
	for i := range 30 {
		view.Clusters = append(view.Clusters, status.Cluster{Name: fmt.Sprint("prod-", i), Top: []status.Usage{
			{User: "argo", Watches: 2, Requests: count(3, 3), Load: count(3, 3), Latency: status.Latency{{Seconds: float64(i + 1), Requests: count(3, 3)}}},
			{User: "gone", Requests: count(0, 5)},
		}})
	}
	view.Clusters[0].Top = append(view.Clusters[0].Top, status.Usage{User: "alice", Requests: count(50, 50), Load: count(50, 50)})
	const want = "[[30 clusters argo  60 90 0 0 15s 30s 0 -] [prod-0 alice  0 50 0 0 - - 0 -]]"
	if got := fmt.Sprint(Top{}.usageRows(view.Clusters)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if rows := (Top{Total: true}).usageRows(view.Clusters); len(rows) != 3 {
		t.Errorf("since the start: %v", rows)
	}
}

func TestTheScreenFitsItsTerminalAndSaysWhenItIsStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const height = 14
		view := busyView(t, Filter{})
		for i := range 20 {
			view.Clusters = append(view.Clusters, status.Cluster{Name: fmt.Sprint(i), Top: []status.Usage{{User: fmt.Sprint("idle", i), Watches: 1}}})
		}
		view.Replicas = []status.Replica{{Name: "b", Error: "it is off"}}
		var out strings.Builder
		ctx, stop := context.WithCancel(t.Context())
		screen := &Screen{out: &out, height: func() int { return height }}
		err := screen.Follow(ctx, Top{}, view, func(context.Context) (View, error) {
			stop()
			return View{}, errors.New("refused")
		})
		frames := strings.Split(out.String(), home)
		last := frames[len(frames)-1]
		if err != nil || len(frames) != 3 || strings.Count(last, "\n") != height-1 || !strings.HasSuffix(last, leaveScreen) {
			t.Fatalf("%v, after %q", err, frames)
		}
		for _, want := range []string{"STALE, from 2s ago: refused", "replica b doesn't answer: it is off", "and 20 more clusters", "alice", "and 20 more:"} {
			if !strings.Contains(last, want) {
				t.Errorf("no %q in\n%s", want, last)
			}
		}
	})
}

// Bench measures kube-apiserver, kubectl proxy, a bare copier and watchproxy on the same work, and prints tables.
//
// All of it runs on loopback, beside the load. CPU is the serving process's own; for kubectl proxy, which
// speaks only plain HTTP/1.1 to its clients, the API server's is added. Consumers are an ordinary user under RBAC.
// Each measurement gets a new proxy, with access checks and metrics on.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// row is one piece of work, which adds lines to the table of its topic.
type row struct {
	name  string
	topic topic
	run   func(*bench) []line
}

// topic is the heading of a table.
type topic string

const (
	topicSpared   topic = "What the cluster is spared"
	topicEvents   topic = "Delivering events"
	topicReads    topic = "Lists and GETs"
	topicSize     topic = "Memory and growth"
	topicRecovery topic = "Recovery"
)

var topics = []topic{topicSpared, topicEvents, topicReads, topicSize, topicRecovery}

// rows are in order of the objects that they need, so that none runs beside more than it has to.
var rows = []row{
	{"http2", topicEvents, (*bench).watchHTTP2},
	{"http1", topicEvents, (*bench).watchHTTP1},
	{"nohttp2", topicEvents, (*bench).watchWithoutHTTP2},
	{"busy", topicEvents, (*bench).watchBusy},
	{"protobuf", topicEvents, (*bench).watchProtobuf},
	{"get", topicReads, (*bench).forwardedGet},
	{"reviews", topicSpared, (*bench).accessReviews},
	{"fleet", topicRecovery, (*bench).fleet},
	{"fleetlist", topicReads, (*bench).fleetList},
	{"agents", topicSpared, (*bench).fewAgents},
	{"agents2000", topicSpared, (*bench).manyAgents},
	{"tenants", topicSpared, (*bench).tenants},
	{"large-tenant", topicSpared, (*bench).largeTenant},
	{"controlplane", topicSpared, (*bench).controlPlane},
	{"selections", topicSpared, (*bench).smallSelections},
	{"restarts", topicSpared, (*bench).restarts},
	{"held", topicSize, (*bench).heldWatchers},
	{"connections", topicSize, (*bench).ownConnections},
	{"pods", topicReads, (*bench).realPods},
	{"list", topicReads, (*bench).lists},
	{"gzip", topicReads, (*bench).gzippedLists},
	{"burst", topicReads, (*bench).listBurst},
	{"recent", topicReads, (*bench).recentLists},
	{"informers", topicSpared, (*bench).informers},
	{"argocd", topicSpared, (*bench).relist},
	{"names", topicEvents, (*bench).watchNames},
	{"namespaces", topicEvents, (*bench).watchNamespaces},
	{"heap", topicSize, (*bench).heap},
	{"growth", topicSize, (*bench).growth},
	{"recovery", topicRecovery, (*bench).recovery},
	{restRow, topicSpared, (*bench).atRest},
}

// restRow is run only by name, since it takes as long as all the others.
const restRow = "rest"

type options struct {
	rows              []row
	scale             float64
	limit             time.Duration
	chart, profileDir string
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == copierCommand {
		fail(runCopier(os.Args[2:]))
	}
	o, err := parseFlags()
	if err != nil {
		fail(err)
	}
	debug.SetGCPercent(400) // The load leaves the CPU to the servers.
	os.Exit(bed.Main(func(t bed.T) { run(t, o) }))
}

func fail(err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(2)
}

func parseFlags() (o options, err error) {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	usual := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == restRow })
	picked := flag.String("rows", strings.Join(usual, ","), "the rows to run; rest needs -limit 25m")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the numbers of objects, watchers and users; below 1 it also shortens each measurement")
	flag.DurationVar(&o.limit, "limit", 20*time.Minute, "stop measuring after this long, and print what there is")
	flag.StringVar(&o.chart, "svg", "", "write a chart to this `file`")
	flag.StringVar(&o.profileDir, "cpuprofile-dir", "", "write the proxy's profile of each measurement to this `directory`; profiling costs it a little CPU")
	flag.Parse()

	wanted := strings.Split(*picked, ",")
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("there is no row %q; there are %s", name, strings.Join(names, ", "))
		}
	}
	o.rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(wanted, r.name) })
	switch {
	case o.scale <= 0 || o.scale > 10:
		return o, fmt.Errorf("-scale must be above 0 and at most 10, not %v", o.scale)
	case bed.Race:
		return o, fmt.Errorf("built with -race, which would be measured too")
	case o.profileDir != "":
		return o, os.MkdirAll(o.profileDir, 0o755)
	}
	return o, nil
}

// limited is a T whose context has a deadline.
type limited struct {
	bed.T
	ctx context.Context
}

func (l limited) Context() context.Context { return l.ctx }

func run(t bed.T, o options) {
	bed.Binary(t)
	bed.Tool(t, assets.Kubectl)
	b := newBench(t, o)
	start := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), o.limit)
	defer cancel()

	var lines []line
	byTopic := map[topic][]line{}
	for _, r := range o.rows {
		var measured []line
		if ctx.Err() == nil {
			t.Logf("%4.0f s  %s", time.Since(start).Seconds(), r.name)
			bed.Scope(limited{t, ctx}, func(t bed.T) { measured = r.run(b.in(t, r.name)) })
		}
		if measured == nil {
			t.Errorf("row %s failed, or ran out of time", r.name)
			measured = []line{{work: r.name + ": not measured"}}
		}
		t.Logf("%s", table(measured)) // so that a run that is stopped leaves what it has measured
		lines = append(lines, measured...)
		byTopic[r.topic] = append(byTopic[r.topic], measured...)
	}

	fmt.Printf("\nkube-apiserver %s, %s/%s, %d cores, %s, scale %v, %.0f s. Ratios are to kube-apiserver.\n",
		assets.KubeVersion(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), o.scale, time.Since(start).Seconds())
	for _, topic := range topics {
		if byTopic[topic] != nil {
			fmt.Printf("\n## %s\n\n%s", topic, table(byTopic[topic]))
		}
	}
	fmt.Printf("\n## Shortfalls\n\n%s", shortfalls(lines))
	if o.chart != "" {
		bed.Check(t, os.WriteFile(o.chart, []byte(chart(lines)), 0o644))
	}
}

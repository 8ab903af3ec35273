// Demo starts a throwaway control plane with the proxy before it, and shows
// a tenant's view, and many watchers riding on one upstream watch through a restart of the API server.
package main

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

const (
	// calm is how long the viewer gets to read before the restart.
	calm   = 10 * time.Second
	outage = 3 * time.Second
)

func main() {
	flags := flag.NewFlagSet("demo", flag.ExitOnError)
	duration := flags.Duration("duration", 0, "how long to run, not counting the start and the restart; 0 runs until Ctrl-C")
	watchers := flags.Int("watchers", 200, "how many watchers to open")
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	screen := newScreen(os.Stdout)
	code := bed.Main(func(t bed.T) {
		d := start(t, screen, *watchers)
		d.play(*duration)
	})
	screen.say("")
	screen.say("Everything is stopped, and its files are removed.")
	os.Exit(code)
}

type demo struct {
	t        bed.T
	screen   *screen
	cluster  *bed.Cluster
	direct   *bed.Client
	sensors  *sensors
	watchers []*bed.Consumer
}

func start(t bed.T, screen *screen, watchers int) *demo {
	screen.title("watchproxy demo")
	screen.say("Building watchproxy. The first run also fetches kube-apiserver and builds etcd, which takes some minutes.")
	bed.Binary(t)
	kubectl := "kubectl"
	if _, err := exec.LookPath(kubectl); err != nil {
		kubectl = bed.Tool(t, assets.Kubectl)
	}
	screen.say("")

	d := &demo{t: t, screen: screen, cluster: bed.StartCluster(t)}
	d.direct = d.cluster.Client(bed.Admin)
	screen.done("etcd and kube-apiserver %s at %s", assets.KubeVersion(), d.cluster.URL)
	d.sensors = newSensors(d.direct)
	screen.done("%d Sensor objects, written straight to the API server %d times a second", len(rooms), time.Second/writeInterval)
	proxy := bed.StartProxy(t, d.cluster.Endpoint)
	screen.done("watchproxy at %s, with its status page at %s", proxy.URL, proxy.AdminURL)
	for range watchers {
		d.watchers = append(d.watchers, proxy.Client(bed.Admin).Consume(d.sensors.path))
	}
	screen.done("%d watchers on the proxy, each with its own connection. They never reconnect", watchers)

	tenant := d.showView(proxy)

	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "demo", Endpoint: proxy.Endpoint, User: bed.Admin})
	screen.say("\nTry this in another terminal. It asks for tables, which add one upstream watch:\n")
	screen.title("  %s --kubeconfig %s get sensors --watch", kubectl, kubeconfig)
	screen.say("\nOr be the tenant. The server in this kubeconfig ends in /views/mine:\n")
	screen.title("  %s --kubeconfig %s get configmaps --all-namespaces", kubectl, tenant)
	screen.say("")
	return d
}

func (d *demo) play(duration time.Duration) {
	ctx := d.t.Context()
	var background sync.WaitGroup
	d.t.Cleanup(background.Wait)
	background.Go(func() { d.sensors.change(ctx) })
	background.Go(func() {
		for bed.Sleep(ctx, time.Second) {
			d.screen.status(d.status())
		}
	})

	before, down := calm, outage
	if duration > 0 {
		before, down = min(calm, duration/2), min(outage, duration/2)
	}
	if !bed.Sleep(ctx, before) {
		return
	}
	d.screen.alert("Killing the API server. A direct watch would break now")
	d.cluster.Stop()
	if !bed.Sleep(ctx, down) {
		return
	}
	d.cluster.Start()
	d.screen.done("The API server is back")
	d.verify()

	if duration > 0 {
		bed.Sleep(ctx, duration-before)
		return
	}
	d.screen.say("\nCtrl-C ends the demo.\n")
	<-ctx.Done()
}

// verify shows that every watcher got what was written after the restart.
func (d *demo) verify() {
	bed.Eventually(d.t, d.sensors.write)
	d.sensors.writing.Lock()
	defer d.sensors.writing.Unlock()
	for _, watcher := range d.watchers {
		watcher.WaitConverged(d.direct)
	}
	d.screen.done("All %d watchers stayed connected, and hold exactly what the cluster holds", len(d.watchers))
	d.screen.done("Watches of sensors on the API server, by its own count: %d", d.cluster.OpenWatches(d.sensors.crd.Plural))
}

func (d *demo) status() string {
	var open, events int
	for _, watcher := range d.watchers {
		stats := watcher.Stats()
		events += stats.Changes
		if stats.Ended == nil {
			open++
		}
	}
	upstream := "API server down"
	if page, err := d.direct.Try(http.MethodGet, "/metrics", nil); err == nil && page.Err() == nil {
		upstream = fmt.Sprintf("upstream watches %d", bed.Metrics(page.Body).OpenWatches(d.sensors.crd.Plural))
	}
	return fmt.Sprintf("watchers %d | %s | writes %d | events delivered %d", open, upstream, d.sensors.writes.Load(), events)
}

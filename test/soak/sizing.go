package main

import (
	"fmt"
	"net/http"

	"github.com/watchproxy/watchproxy/test/bed"
)

// advisedMiB is the memory limit that docs/deployment.md advises.
func advisedMiB(objectBytes, watchers, clusters int) int {
	return 64 + (objectBytes*7/2+watchers*64<<10)>>20 + clusters
}

// sizing measures what objects, watchers and clusters each cost, in a pod of the size that the manual advises.
func (p pressure) sizing() {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	const objects, objectBytes, clusters, watchers = 5000, 10 << 10, 50, 2000
	p.fill(path, objects, configMap(objectBytes))
	var contexts []bed.KubeContext
	for i := range clusters + 1 {
		contexts = append(contexts, bed.KubeContext{Name: fmt.Sprint("c", i), Endpoint: p.cluster.Endpoint, User: bed.Reader})
	}
	show := func(what string, value float64) { fmt.Printf("%-90s %8.4g\n", what, value) }
	live := func(proxy *pod) float64 {
		return (measure(p.t, proxy.Proxy).heap + proxy.Metrics().Sum("go_memstats_stack_inuse_bytes")) / mebibyte
	}
	one := startPod(p.t, advisedMiB(objects*objectBytes, 2*watchers, 1), nil, contexts[0])
	many := startPod(p.t, advisedMiB(0, len(contexts), len(contexts)), nil, contexts...)
	show("an idle proxy: resident MiB", one.peak())
	empty := bed.ConfigMaps(p.direct.NewNamespace())
	one.Client(bed.Admin).Watch(empty)
	for _, each := range contexts {
		bed.NewClient(p.t, many.Cluster(each.Name), bed.Admin).Watch(empty)
	}
	before := live(one)
	show("a cluster with one stream: live KiB", (live(many)-before)*1024/clusters)

	size := float64(len(one.Client(bed.Admin).Must(http.MethodGet, path, nil).Body)) / mebibyte
	show("objects of 10 KiB: live memory to their JSON", (live(one)-before)/size)
	for _, own := range []bool{false, true} {
		before, client := live(one), one.Client(bed.Admin)
		p.together(watchers, 16, func(int) error {
			through := client
			if own {
				through = client.Over(bed.HTTP2)
			}
			_, err := open(p.t.Context(), through, asJSON, empty+"?watch=true")
			return err
		})
		show(fmt.Sprintf("a watcher (on a connection of its own: %t): live KiB", own), (live(one)-before)*1024/watchers)
	}
	many.expectWithinLimit(fmt.Sprintf("%d clusters", len(contexts)))
	one.expectWithinLimit(fmt.Sprintf("%.0f MiB of objects and %d watchers", size, 2*watchers))
}

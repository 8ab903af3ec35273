package main

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// advisedMiB is the memory limit that docs/deployment.md advises.
func advisedMiB(objectBytes int) int { return 128 + 4*objectBytes>>20 }

// sizing measures what objects, watchers and clusters each cost, in the pod of the manual's example.
// Its watchers then pause.
func (p pressure) sizing() {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	const objects, objectBytes, clusters, watchers = 5000, 10 << 10, 50, 2000
	p.fill(path, objects, configMap(objectBytes))
	var contexts []bed.KubeContext
	for i := range clusters + 1 {
		contexts = append(contexts, bed.KubeContext{Name: fmt.Sprint("c", i), Endpoint: p.cluster.Endpoint, User: bed.Reader})
	}
	show := func(what string, value float64) { fmt.Printf("%-90s %8.4g\n", what, value) }
	one := startPod(p.t, 512, nil, contexts[0])
	many := startPod(p.t, advisedMiB(0), nil, contexts...)
	show("an idle proxy: resident MiB", one.peak())
	empty := bed.ConfigMaps(p.direct.NewNamespace())
	one.Client(bed.Admin).Watch(empty)
	for _, each := range contexts {
		bed.NewClient(p.t, many.Cluster(each.Name), bed.Admin).Watch(empty)
	}
	before := one.live()
	show("a cluster with one stream: live KiB", (many.live()-before)*1024/clusters)

	size := float64(len(one.Client(bed.Admin).Must(http.MethodGet, path, nil).Body)) / mebibyte
	show("objects of 10 KiB: live memory to their JSON", (one.live()-before)/size)
	var bodies [2 * watchers]io.ReadCloser
	for round, own := range []bool{false, true} {
		before, shared := one.live(), narrowDialer(one)
		p.together(watchers, 16, func(i int) (err error) {
			through := shared
			if own {
				through = narrowDialer(one)
			}
			bodies[round*watchers+i], err = through(asJSON, empty+"?watch=true")
			return err
		})
		charged := map[bool]float64{false: 26, true: 26 + 32}[own] // see proxy/charge.go
		atMost(p.t, fmt.Sprintf("a watcher (on a connection of its own: %t): live KiB", own), (one.live()-before)*1024/watchers, charged)
	}
	many.expectWithinLimit(fmt.Sprintf("%d clusters", len(contexts)))

	// Twice what their windows hold.
	p.fill(empty, 6, configMap(25<<10))
	p.direct.Create(empty, bed.ConfigMap("last", "the-end"))
	bed.Sleep(p.t.Context(), 6*time.Second)
	p.together(len(bodies), 16, func(i int) error { return readUntil(bodies[i], "the-end") })
	one.expectWithinLimit(fmt.Sprintf("%.0f MiB of objects and %d watchers that pause for 6 s", size, 2*watchers))
}

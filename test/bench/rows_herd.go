package main

import (
	"fmt"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// herdLimit is how many upstream requests or watches thousands of informers may cost when they come together.
const herdLimit = 50

// smallSelections starts informers together, each of which wants the most recent state of one object.
func (b *bench) smallSelections() []line {
	b = b.onNewCluster()
	d := b.dataset(b.count(2000))
	var lines []line
	for _, how := range []struct{ name, firstState string }{{"list", mostRecent}, {"streaming list", streamingList}} {
		results := eachRoute(b, func(b *bench, way route) load {
			b.touch()
			s := b.newSwarm()
			return b.loadOf(func() {
				for i := range d.size {
					path := d.path() + "?fieldSelector=metadata.name%3D" + objectName(i)
					s.add(bed.NewClient(b.t, way.Endpoint, b.consumer), path, how.firstState)
				}
				s.awaitWatching()
			})
		})
		work := fmt.Sprintf("%s informers start at once, each with a most-recent %s of one name: requests, less reviews",
			commas(d.size), how.name)
		requests := newLine(work, number, results, func(l load) float64 { return l.requests - l.reviews })
		requests.require(fmt.Sprint("at most ", herdLimit), requests.ours() <= herdLimit)
		lines = append(lines, requests,
			newLine(sub+"reviews", number, results, func(l load) float64 { return l.reviews }),
			newLine(sub+"API server CPU", seconds, results, func(l load) float64 { return l.cpu }))
	}
	return lines
}

// herd is informers that lose their connections together, miss some writes, and resume.
type herd struct {
	name string
	// collection holds the objects, and create adds one that every informer selects.
	collection string
	create     func() bed.Object
	selector   func(i int) string
	// crash kills the proxy, so that it sends no last bookmark.
	crash bool
}

// resumption is what a herd's return costs.
type resumption struct {
	load
	expired float64
}

func (b *bench) restarts() []line {
	b = b.onNewCluster()
	d := b.dataset(b.count(100))
	configMap := func() bed.Object { return b.admin.Create(d.path(), object(bed.UniqueName("missed"))) }
	events := bed.Collection("v1", "events", d.namespace)
	event := func() bed.Object {
		return b.admin.Create(events, bed.Map{
			"metadata":       bed.Map{"name": bed.UniqueName("missed")},
			"involvedObject": bed.Map{"kind": "Pod", "namespace": d.namespace, "name": "app"},
		})
	}
	all := func(int) string { return "" }
	own := func(i int) string { return fmt.Sprint("?labelSelector=tier%21%3Dshard-", i) }

	var lines []line
	for _, h := range []herd{
		{"ConfigMaps resume after a restart", d.path(), configMap, all, false},
		{"ConfigMaps, each with a label selector of its own, resume after a crash", d.path(), configMap, own, true},
		{"Events resume after a restart", events, event, all, false},
	} {
		count := b.count(2000)
		results := eachRoute(b, func(b *bench, way route) resumption { return b.resume(h, way, count) })
		work := fmt.Sprintf("%s watchers of %s, or directly after a cut: new watches", commas(count), h.name)
		watches := newLine(work, number, results, func(r resumption) float64 { return r.watches })
		watches.require(fmt.Sprint("at most ", herdLimit), watches.ours() <= herdLimit)
		expired := newLine(sub+"410s", number, results, func(r resumption) float64 { return r.expired })
		expired.require("no more than directly", expired.ours() <= expired.values[direct])
		cpu := newLine(sub+"API server CPU", seconds, results, func(r resumption) float64 { return r.cpu })
		cpu.require("no more than directly", cpu.gain() >= 1)
		lines = append(lines, watches, expired, cpu)
	}
	return lines
}

// resume measures from the moment that the herd can connect again, until all of it has the writes that it missed.
func (b *bench) resume(h herd, way route, count int) resumption {
	var stop, start func()
	switch {
	case way.proxy == nil:
		link := relay.StartTCP(b.t, way.Endpoint)
		way.Endpoint, start = link.Endpoint, link.Heal
		stop = func() {
			link.Refuse()
			link.Cut()
		}
	case h.crash:
		stop, start = way.proxy.Kill, way.proxy.Start
	default:
		stop, start = way.proxy.Stop, way.proxy.Start
	}

	h.create()
	s := b.newSwarm()
	for i := range count {
		s.add(bed.NewClient(b.t, way.Endpoint, b.consumer), h.collection+h.selector(i), anyVersion)
	}
	s.awaitWatching()

	stop()
	const missed = 10
	for range missed {
		s.goal.Store(versionNumber(h.create().ResourceVersion))
	}
	bed.Sleep(b.t.Context(), b.span(aftermath)) // for the server to notice that its watchers are gone
	added := b.loadOf(func() {
		start()
		s.await("informers have caught up", &s.current, s.size)
		s.awaitWatching()
	})
	return resumption{added, float64(s.expired.Load())}
}

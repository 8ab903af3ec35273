package main

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// listing is what one list costs.
type listing struct{ cpu, bytes float64 }

// listAtZero lists over and over, once the first list has filled any cache.
func (b *bench) listAtZero(s *server, client *bed.Client, d dataset) listing {
	var size int64
	list := func() {
		var err error
		size, err = drain(openCached(b.t.Context(), client, d.path()+"?resourceVersion=0"))
		bed.Check(b.t, err)
	}
	list()
	span := b.span(2 * time.Second)
	defer b.profile(s, span)()
	cpu := b.cpuMeter(s.pids...)
	lists := b.repeat(span, list)
	return listing{cpu() / float64(lists), float64(size)}
}

func (b *bench) lists() []line {
	d := b.dataset(b.count(5000))
	measure := func(work string, subjects []subject, header, value string) []line {
		results := each(b, subjects, func(b *bench, s *server) listing { return b.listAtZero(s, b.client(s).With(header, value), d) })
		cpu := newLine(fmt.Sprintf("%s list of %s objects at version 0: CPU", work, commas(d.size)), seconds, results, func(l listing) float64 { return l.cpu })
		cpu.charted = true
		return []line{cpu, newLine(sub+"size", bytesUnit, results, func(l listing) float64 { return l.bytes })}
	}
	lines := measure("JSON", everybody, "Accept", jsonFormat.accept)
	lines[0].require("5× less", lines[0].gain() >= 5)
	return append(lines, measure("protobuf", everybody, "Accept", protobufFormat.accept)...)
}

// changedLists has one object change before each gzipped list. The CPU leaves out that of the change.
func (b *bench) changedLists(what, path string, change func(i int) error) []line {
	results := each(b, withAndWithout, func(b *bench, s *server) (l listing) {
		client := b.client(s).With("Accept-Encoding", "gzip")
		b.timed(client, path+"?resourceVersion=0")
		span, changes := b.span(3*time.Second), 0
		defer b.profile(s, span)()
		lists := b.repeat(span, func() {
			changes++
			bed.Check(b.t, change(changes))
			bed.Sleep(b.t.Context(), 30*time.Millisecond)
			cpu := b.cpuMeter(s.pids...)
			size, err := drain(openCached(b.t.Context(), client, path+"?resourceVersion=0"))
			bed.Check(b.t, err)
			l = listing{l.cpu + cpu(), float64(size)}
		})
		l.cpu /= float64(lists)
		return l
	})
	cpu := newLine("gzipped JSON list of "+what+", one of which has changed: CPU", seconds, results, func(l listing) float64 { return l.cpu })
	cpu.require("15× less", cpu.gain() >= 15)
	cpu.charted = true
	return []line{cpu, newLine(sub+"size", bytesUnit, results, func(l listing) float64 { return l.bytes })}
}

func (b *bench) gzippedLists() []line {
	size := b.count(5000)
	path := b.denseDataset(size).path()
	return b.changedLists(commas(size)+" objects", path, func(i int) error {
		name := objectName(i * 997 % size)
		return b.send(http.MethodPut, path+"/"+name, denseObject(name))
	})
}

// timed returns how long a GET takes to its last byte.
func (b *bench) timed(client *bed.Client, path string) time.Duration {
	start := time.Now()
	_, err := drain(open(b.t.Context(), client, path))
	bed.Check(b.t, err)
	return time.Since(start)
}

func (b *bench) forwardedGet() []line {
	l := b.timeGet("a forwarded GET: median time", bed.HTTP2)
	l.require("at most 0.4 ms added", l.ours()-l.values[direct] <= 0.0004)
	// kubectl proxy speaks only HTTP/1.1, and without TLS.
	return []line{l, b.timeGet(sub+"over HTTP/1.1", bed.HTTP1)}
}

// timeGet takes turns between the subjects, so that all meet the same noise.
func (b *bench) timeGet(work string, protocol bed.Protocol) line {
	path := b.dataset(100).path() + "/" + objectName(0)
	span := b.span(5 * time.Second)
	subjects := []subject{direct, kubectlProxy, watchproxy}
	clients := map[subject]*bed.Client{}
	for _, subject := range subjects {
		s := b.start(subject, b.cluster.Endpoint)
		clients[subject] = b.client(s).Over(protocol)
		b.timed(clients[subject], path)
		defer b.profile(s, span)()
	}
	times := map[subject][]time.Duration{}
	b.repeat(span, func() {
		for _, subject := range subjects {
			times[subject] = append(times[subject], b.timed(clients[subject], path))
		}
	})
	return newLine(work, seconds, times, median)
}

func median(samples []time.Duration) float64 { return percentile(samples, 0.5) }

// recentLists makes most-recent lists of objects that don't change, on a warm proxy, each after a write elsewhere.
func (b *bench) recentLists() []line {
	type cost struct{ time, cpu float64 }
	const lists = 40 // among which the server collects its garbage a few times
	measure := func(what, path string) []line {
		results := each(b, withAndWithout, func(b *bench, s *server) cost {
			client := b.client(s).With("Accept-Encoding", "gzip")
			b.timed(client, path+"?resourceVersion=0")
			defer b.profile(s, 3*time.Second)()
			var times []time.Duration
			var used float64
			for range lists {
				b.touch()
				cpu := b.cpuMeter(b.cluster.Pid())
				times = append(times, b.timed(client, path))
				used += cpu()
			}
			return cost{median(times), used / lists}
		})
		return []line{
			newLine("a lone most-recent list of "+what+": median time", seconds, results, func(c cost) float64 { return c.time }),
			newLine(sub+"API server CPU", seconds, results, func(c cost) float64 { return c.cpu }),
		}
	}
	many, few := b.dataset(b.count(5000)), b.dataset(b.count(300))
	lines := slices.Concat(
		measure(commas(many.size)+" objects", many.path()),
		measure(commas(many.size)+" objects that compress to half", b.denseDataset(many.size).path()),
	)
	for i := 0; i < len(lines); i += 2 {
		lines[i].require("at most direct", lines[i].gain() >= 1)
		lines[i+1].require("5× less", lines[i+1].gain() >= 5)
	}
	small := measure(commas(few.size)+" objects", few.path())
	small[0].require("at most direct", small[0].gain() >= 1)
	return append(lines, small...)
}

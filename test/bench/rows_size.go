package main

import (
	"fmt"
	"time"
)

// caching is what a dataset costs the proxy: live heap in bytes, and seconds of CPU to load it and to list it.
type caching struct {
	listing
	heap, loading float64
}

func (b *bench) cache(d dataset) caching {
	small := b.dataset(10)
	return each(b, []subject{watchproxy}, func(b *bench, s *server) caching {
		client := b.client(s)
		b.timed(client, small.path()+"?resourceVersion=0")
		before, cpu := b.memory(s), b.cpuMeter(s.pids...)
		saveProfile := b.profile(s, 3*time.Second)
		b.timed(client, d.path()+"?resourceVersion=0")
		loading := cpu()
		saveProfile()
		heap := b.memory(s).heap - before.heap
		return caching{b.listAtZero(s, client, d), heap, loading}
	})[watchproxy]
}

func proxyLine(work string, u unit, value float64) line {
	return line{work: work, unit: u, values: map[subject]float64{watchproxy: value}}
}

func (b *bench) heap() []line {
	d := b.dataset(b.count(50_000))
	c := b.cache(d)
	ratio := proxyLine(fmt.Sprintf("live heap for %s cached objects, to their %s of JSON", commas(d.size), bytesUnit.format(c.bytes)), factor, c.heap/c.bytes)
	ratio.require("at most 1.5×", ratio.ours() <= 1.5)
	return []line{ratio}
}

// growth compares each cost with its cost at a tenth of the work.
func (b *bench) growth() []line {
	objects, watching := b.count(5000), b.count(1000)
	small, large := b.cache(b.dataset(objects)), b.cache(b.dataset(10*objects))
	only := []subject{watchproxy}
	some, many := b.hold(only, watching)[watchproxy], b.hold(only, 10*watching)[watchproxy]
	lines := []line{
		proxyLine(fmt.Sprintf("from %s to %s objects: growth of CPU to load", commas(objects), commas(10*objects)), factor, large.loading/small.loading),
		proxyLine(sub+"of CPU to list", factor, large.cpu/small.cpu),
		proxyLine(sub+"of live heap", factor, large.heap/small.heap),
		proxyLine(fmt.Sprintf("from %s to %s watchers: growth of CPU to admit", commas(watching), commas(10*watching)), factor, 10*many.opening/some.opening),
		proxyLine(sub+"of CPU for an event", factor, 10*many.cpu/some.cpu),
		proxyLine(sub+"of heap and stacks", factor, 10*many.bytes/some.bytes),
	}
	for i := range lines {
		lines[i].require("10×, with a fifth more for noise", lines[i].ours() <= 12)
	}
	return lines
}

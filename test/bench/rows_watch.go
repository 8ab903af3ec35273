package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// deliveryLines are the lines of one fanout.
type deliveryLines struct{ cpu, p99, share, dropped line }

func describe(work string, f fanout, results map[subject]delivery) deliveryLines {
	work = fmt.Sprintf("%s %s, %d events/s", commas(f.count), work, f.rate)
	l := deliveryLines{
		cpu:     newLine(work+": CPU a delivered event", seconds, results, func(d delivery) float64 { return d.cpu }),
		p99:     newLine(sub+"p99 delay", seconds, results, func(d delivery) float64 { return d.p99 }),
		share:   newLine(sub+"events that arrived", percent, results, func(d delivery) float64 { return d.share }),
		dropped: newLine(sub+"watchers dropped", number, results, func(d delivery) float64 { return d.dropped }),
	}
	l.cpu.charted = true
	l.share.require("all", l.share.ours() >= 1)
	l.dropped.require("none", l.dropped.ours() == 0)
	return l
}

func (l deliveryLines) all() []line { return []line{l.cpu, l.p99, l.share, l.dropped} }

func (b *bench) watchHTTP2() []line {
	f := b.broadcast(b.count(1000), 10, 8*time.Second)
	l := describe("HTTP/2 watchers", f, b.fanOut(everybody, f))
	l.cpu.require("1.4× less", l.cpu.gain() >= 1.4)
	l.p99.require("at most 10 ms over direct", l.p99.ours()-l.p99.values[direct] <= 0.010)
	return l.all()
}

func (b *bench) watchHTTP1() []line {
	f := b.broadcast(b.count(1000), 10, 6*time.Second)
	f.protocol = bed.HTTP1
	l := describe("HTTP/1.1 watchers", f, b.fanOut(everybody, f))
	l.cpu.require("less", l.cpu.gain() > 1)
	return l.all()
}

// watchWithoutHTTP2 has clients that offer HTTP/2, as client-go does, and a proxy that declines it.
func (b *bench) watchWithoutHTTP2() []line {
	f := b.broadcast(b.count(1000), 10, 6*time.Second)
	b.proxyFlags = []string{"--disable-http2"}
	l := describe("HTTP/2 watchers, served with --disable-http2", f, b.fanOut(withAndWithout, f))
	l.cpu.require("2.5× less", l.cpu.gain() >= 2.5)
	return l.all()
}

func (b *bench) watchBusy() []line {
	f := b.broadcast(b.count(1000), 100, 6*time.Second)
	l := describe("HTTP/2 watchers", f, b.fanOut(everybody, f))
	l.cpu.require("3× less", l.cpu.gain() >= 3)
	l.p99.require("under 250 ms", l.p99.ours() < 0.25)
	return l.all()
}

func (b *bench) watchProtobuf() []line {
	f := b.broadcast(b.count(1000), 10, 4*time.Second)
	f.format = protobufFormat
	return describe("HTTP/2 watchers of protobuf", f, b.fanOut(everybody, f)).all()
}

// holding is what a crowd on shared connections costs.
type holding struct {
	delivery
	// bytes is heap and stacks for each watcher, and opening the seconds of CPU to admit one.
	bytes, opening float64
}

func (b *bench) hold(subjects []subject, count int) map[subject]holding {
	f := b.broadcast(count, 1, 8*time.Second)
	f.perConnection = 100
	return each(b, subjects, func(b *bench, s *server) holding {
		b.client(s).Get(f.collection + "?resourceVersion=0")
		before, cpu := b.memory(s), b.cpuMeter(s.pids...)
		c := b.attend(s, f)
		opening := cpu()
		d := b.deliver(s, f, c)
		after := b.memory(s)
		return holding{d, (after.heap + after.stacks - before.heap - before.stacks) / float64(count), opening / float64(count)}
	})
}

func (b *bench) heldWatchers() []line {
	count := b.count(10_000)
	results := b.hold(withAndWithout, count)
	size := newLine(commas(count)+" watchers, 100 to a connection: heap and stack for each", bytesUnit, results, func(h holding) float64 { return h.bytes })
	size.require("at most 20.4 KiB", size.ours() <= 20.4*1024)
	size.charted = true
	dropped := newLine(sub+"watchers dropped", number, results, func(h holding) float64 { return h.dropped })
	dropped.require("none, and all events arrive", dropped.ours() == 0 && results[watchproxy].share >= 1)
	return []line{size, dropped}
}

// ownConnections needs a new API server: one that has been used has freed memory to take from.
func (b *bench) ownConnections() []line {
	b = b.onNewCluster()
	f := b.broadcast(b.count(5000), 1, 8*time.Second)
	results := each(b, withAndWithout, func(b *bench, s *server) float64 {
		b.client(s).Get(f.collection + "?resourceVersion=0")
		before := b.memory(s)
		b.deliver(s, f, b.attend(s, f))
		return (b.memory(s).resident - before.resident) / float64(f.count)
	})
	l := newLine(commas(f.count)+" watchers, each on its own connection: resident memory for each", bytesUnit, results, func(bytes float64) float64 { return bytes })
	l.require("less", l.gain() > 1)
	return []line{l}
}

// few is how many of the selective watchers ever get an event.
const few = 20

func (b *bench) watchNames() []line {
	d := b.dataset(100)
	return b.selective("name", d.path(), d.targets(few), func(i int) string {
		return d.path() + "?fieldSelector=metadata.name%3D" + objectName(i)
	})
}

func (b *bench) watchNamespaces() []line {
	namespace := func(i int) string { return fmt.Sprint("tenant-", i) }
	b.parallel(max(few, b.count(5000)), 16, func(i int) error {
		return b.send(http.MethodPost, "/api/v1/namespaces", bed.Map{"metadata": bed.Map{"name": namespace(i)}})
	})
	targets := make([]target, few)
	for i := range targets {
		targets[i] = target{namespace(i), objectName(0)}
		b.admin.Create(bed.ConfigMaps(namespace(i)), object(objectName(0)))
	}
	return b.selective("namespace", bed.ConfigMaps(""), targets, func(i int) string { return bed.ConfigMaps(namespace(i)) })
}

// selective sends the same events, each for one watcher, with and without thousands of others that they don't match.
func (b *bench) selective(by, collection string, targets []target, path func(int) string) []line {
	measure := func(work string, count int) (line, bool) {
		results := b.fanOut(withAndWithout, fanout{
			watchers:   watchers{count: count, perConnection: 100, format: jsonFormat, path: path},
			collection: collection, targets: targets, audience: 1, rate: 100, duration: b.span(3 * time.Second),
			// A new proxy reviews its first decisions again once it watches RBAC. That is no cost of an event.
			settle: b.span(3 * time.Second),
		})
		complete := results[watchproxy].share >= 1 && results[watchproxy].dropped == 0
		return newLine(work, seconds, results, func(d delivery) float64 { return d.cpu }), complete
	}
	count := max(few, b.count(5000))
	many, complete := measure(fmt.Sprintf("%s watchers, each on one %s: CPU an event (the API server's includes the write)", commas(count), by), count)
	alone, _ := measure(fmt.Sprintf("%swith only the %d that match", sub, few), few)
	many.require("at most twice the next line, none lost", complete && many.ours() <= 2*alone.ours())
	return []line{many, alone}
}

package main

import (
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// outageLength is long enough for the proxy's back-off to reach its cap.
const outageLength = 12 * time.Second

// victim is a watch in a namespace of its own, through a proxy of its own with the default timers.
type victim struct {
	*bench
	path  string
	watch *bed.Watch
}

func (b *bench) newVictim(upstream bed.Endpoint, user bed.User) victim {
	v := victim{bench: b, path: bed.ConfigMaps(b.admin.NewNamespace())}
	v.watch = bed.StartProxy(b.t, upstream, b.proxyFlags...).Client(user).Watch(v.path)
	v.write("before")
	v.watch.Expect(bed.Added, "before")
	return v
}

func (v victim) write(name string) { v.admin.Create(v.path, bed.ConfigMap(name, "")) }

// await is the time from start to the next event, which must be of that type.
func (v victim) await(eventType, work string, start time.Time, limit time.Duration) line {
	event, err := v.watch.Poll(2 * limit)
	bed.Check(v.t, err)
	l := proxyLine(work, seconds, time.Since(start).Seconds())
	l.require("within "+seconds.format(limit.Seconds()), event.Type == eventType && l.ours() <= limit.Seconds())
	return l
}

// recovery times the faults that tests can only check with shorter timers.
func (b *bench) recovery() []line {
	// The longest goes on while the others are measured.
	requests := relay.StartHTTP(b.t, b.cluster.Endpoint, relay.HTTPOptions{})
	silent := b.newVictim(requests.Endpoint, b.consumer)
	requests.SilenceWatches(relay.Any)
	silenced := time.Now()
	silent.write("withheld")

	sockets := relay.StartTCP(b.t, b.cluster.Endpoint)
	cut := b.newVictim(sockets.Endpoint, b.consumer)
	sockets.Freeze()
	start := time.Now()
	cut.write("frozen")
	lines := []line{cut.await(bed.Added, "a connection goes dead: until the next event", start, 20*time.Second)}

	sockets.Refuse()
	sockets.Cut()
	cut.write("missed")
	bed.Sleep(b.t.Context(), outageLength)
	sockets.Heal()
	lines = append(lines, cut.await(bed.Added, "a cluster comes back: until the next event", time.Now(), 10*time.Second))

	user := b.cluster.NewUser()
	binding := b.admin.Grant(user, "", bed.Read("configmaps"))
	b.proxyFlags = []string{"--share-at-once"} // a watch that is alone outlives its right, as it does directly
	revoked := b.newVictim(b.cluster.Endpoint, user)
	bed.Sleep(b.t.Context(), 3*time.Second) // a new proxy reviews its first decisions again anyway
	start = time.Now()
	b.admin.Revoke(binding)
	lines = append(lines, revoked.await(bed.Error, "a binding is deleted: until its watch ends", start, 5*time.Second))

	return append(lines, silent.await(bed.Added, "a watch goes silent on a live connection: until the next event", silenced, 90*time.Second))
}

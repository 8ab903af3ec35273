package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// fleet times a proxy from its start until every good cluster has given a list from the cache.
func (b *bench) fleet() []line {
	const clusters, bad = 50, 2
	hanging, refusing := relay.StartTCP(b.t, b.cluster.Endpoint), relay.StartTCP(b.t, b.cluster.Endpoint)
	hanging.Hang()
	refusing.Refuse()
	contexts := make([]bed.KubeContext, clusters)
	for i := range contexts {
		contexts[i] = bed.KubeContext{Name: fmt.Sprintf("cluster-%02d", i), Endpoint: b.cluster.Endpoint, User: bed.Reader}
	}
	contexts[0].Endpoint, contexts[1].Endpoint = hanging.Endpoint, refusing.Endpoint
	options := bed.ProxyOptions{Kubeconfig: bed.Kubeconfig(b.t, contexts...), Args: []string{"--all-contexts"}}
	path := b.dataset(10).path() + "?resourceVersion=0"
	bed.Binary(b.t) // so that no build is timed

	start := time.Now()
	proxy := bed.StartProxyWith(b.t, options)
	b.parallel(clusters-bad, clusters, func(i int) error {
		client := bed.NewClient(b.t, proxy.Cluster(contexts[bad+i].Name), b.consumer)
		_, err := drain(openCached(b.t.Context(), client, path))
		return err
	})
	l := proxyLine("50 clusters, of which one hangs and one refuses: from the start until the rest have served a list", seconds, time.Since(start).Seconds())
	l.require("within 2 s", l.ours() <= 2)
	return []line{l}
}

// fleetList compares a list of the whole fleet with one of its slowest cluster, both through the proxy.
func (b *bench) fleetList() []line {
	const work = "a fleet list of 50 clusters with 100 objects each, up to 200 ms away: median time"
	whole, slowest := b.timeFleetList(200 * time.Millisecond)
	ratio := proxyLine(sub+"to that of the slowest cluster", factor, whole/slowest)
	ratio.require("at most 2×", ratio.ours() <= 2)
	nearWhole, nearSlowest := b.timeFleetList(0)
	return []line{
		proxyLine(work, seconds, whole), ratio,
		proxyLine(sub+"with no distance: median time", seconds, nearWhole),
		proxyLine(sub+"to that of one cluster", factor, nearWhole/nearSlowest),
	}
}

// timeFleetList gives the one API server 50 names, behind delays that rise evenly to the farthest.
// The lists are most-recent ones, so each cluster is asked for its version.
func (b *bench) timeFleetList(farthest time.Duration) (whole, slowest float64) {
	const clusters, rounds = 50, 11
	d := b.dataset(b.count(100))
	b.part(func(b *bench) {
		contexts := make([]bed.KubeContext, clusters)
		for i := range contexts {
			link := relay.StartHTTP(b.t, b.cluster.Endpoint, relay.HTTPOptions{})
			link.Use(delayed(farthest * time.Duration(i+1) / clusters))
			contexts[i] = bed.KubeContext{Name: fmt.Sprintf("cluster-%02d", i), Endpoint: link.Endpoint, User: bed.Reader}
		}
		proxy := bed.StartProxyWith(b.t, bed.ProxyOptions{
			Kubeconfig: bed.Kubeconfig(b.t, contexts...), Args: []string{"--all-contexts"},
		})
		user := proxy.Issue("--all-contexts", "--fleet", "--as-proxy")
		fleet := bed.NewClient(b.t, proxy.Cluster("*"), user)
		last := bed.NewClient(b.t, proxy.Cluster(contexts[clusters-1].Name), user)
		bed.WaitFor(b.t, "the fleet's objects", clusters*d.size, func() int { return len(fleet.List(d.path()).Items) })
		size := int64(len(fleet.Get(d.path()).Body))

		var wholeTimes, lastTimes []time.Duration
		for range rounds {
			start := time.Now()
			got, err := drain(open(b.t.Context(), fleet, d.path()))
			bed.Check(b.t, err)
			if got < size-size/(2*clusters) {
				b.t.Fatalf("a fleet list has %d bytes of %d, so a cluster was left out", got, size)
			}
			wholeTimes, lastTimes = append(wholeTimes, time.Since(start)), append(lastTimes, b.timed(last, d.path()))
		}
		whole, slowest = percentile(wholeTimes, 0.5), percentile(lastTimes, 0.5)
	})
	return whole, slowest
}

func delayed(delay time.Duration) relay.Middleware {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			bed.Sleep(r.Context(), delay)
			next.ServeHTTP(w, r)
		})
	}
}

package main

import (
	"fmt"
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

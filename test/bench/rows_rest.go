package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// restTime is two periods of an open watch's access check, and of client-go's longest watch.
const restTime = 20 * time.Minute

// idlers are consumers that run both ways at once, each way with a relay that counts what reaches the cluster.
type idlers map[subject]*relay.HTTP

func (b *bench) startIdlers(add func(*swarm, bed.Endpoint)) idlers {
	links := idlers{}
	for _, way := range withAndWithout {
		links[way] = relay.StartHTTP(b.t, b.cluster.Endpoint, relay.HTTPOptions{})
		server, s := links[way].Endpoint, b.newSwarm()
		if way == watchproxy {
			server = bed.StartProxy(b.t, server).Endpoint
		}
		add(s, server)
		s.awaitWatching()
	}
	return links
}

// idleLines give the requests a minute since a time. The proxy's probes of health, which each cluster gets, are apart.
func (b *bench) idleLines(links idlers, work string, since time.Time) (watching, probing line) {
	isProbe := func(r relay.Request) bool { return r.Path == "/readyz" || r.Path == "/version" }
	rate := func(probes bool) func(*relay.HTTP) float64 {
		return func(link *relay.HTTP) float64 {
			count := link.Count(func(r relay.Request) bool { return r.Time.After(since) && isProbe(r) == probes })
			return float64(count) / time.Since(since).Minutes()
		}
	}
	kinds := map[string]int{}
	for _, r := range links[watchproxy].Requests(func(r relay.Request) bool { return r.Time.After(since) }) {
		kinds[r.Verb+" "+cmp.Or(r.Resource, r.Path)]++
	}
	b.t.Logf("%s, through the proxy: %v", work, kinds)
	return newLine(work+" at rest: requests a minute", number, links, rate(false)),
		newLine(sub+"and probes of health", number, links, rate(true))
}

// idleWatches has one user watch in many namespaces.
func (b *bench) idleWatches(user bed.User, namespaces []string) idlers {
	return b.startIdlers(func(s *swarm, server bed.Endpoint) {
		client := bed.NewClient(b.t, server, user)
		for _, namespace := range namespaces {
			s.add(client, bed.ConfigMaps(namespace), anyVersion)
		}
	})
}

// atRest counts what open watches cost while nothing changes.
func (b *bench) atRest() []line {
	authorizer := bed.StartAuthorizer(b.t)
	hooked := newBench(b.t, b.options, authorizer.Flags()...)
	user, namespaces := hooked.cluster.NewUser(), make([]string, b.count(57))
	for i := range namespaces {
		namespaces[i] = fmt.Sprint("area-", i)
		authorizer.Allow(user, namespaces[i])
	}
	b = b.onNewCluster()
	tokens := b.agentTokens(b.count(200))
	agents := b.startIdlers(func(s *swarm, server bed.Endpoint) { s.addAgents(server, tokens) })
	master, allowed := b.idleWatches(bed.Admin, namespaces), hooked.idleWatches(user, namespaces)

	bed.Sleep(b.t.Context(), aftermath)
	began := time.Now()
	if !bed.Sleep(b.t.Context(), b.span(restTime)) {
		return nil
	}
	crowd, probes := b.idleLines(agents, commas(len(tokens))+" node agents", began)
	crowd.require("at most 40, with the probes", crowd.ours()+probes.ours() <= 40)
	lines := []line{crowd, probes}
	for _, lone := range []struct {
		who string
		idlers
	}{{"a member of system:masters", master}, {"a user whom a webhook allows", allowed}} {
		watching, probes := b.idleLines(lone.idlers, fmt.Sprintf("%d watches of %s", len(namespaces), lone.who), began)
		watching.require("at most direct", watching.gain() >= 1)
		lines = append(lines, watching, probes)
	}
	return lines
}

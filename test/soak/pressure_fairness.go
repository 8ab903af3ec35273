package main

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// neighbour has one cluster list what can't fit, while another has idle streams, history and a paused watcher.
func (p pressure) neighbour() {
	large := bed.ConfigMaps(p.direct.NewNamespace())
	p.fill(large, 300, configMap(500<<10))
	other := relay.StartHTTP(p.t, p.cluster.Endpoint, relay.HTTPOptions{})
	proxy := startPod(p.t, 256, nil,
		bed.KubeContext{Name: "greedy", Endpoint: p.cluster.Endpoint, User: bed.Reader},
		bed.KubeContext{Name: "modest", Endpoint: other.Endpoint, User: bed.Reader})
	modest := bed.NewClient(p.t, proxy.Cluster("modest"), bed.Admin)

	path := bed.ConfigMaps(p.direct.NewNamespace())
	idle := []string{"/api/v1/namespaces", "/api/v1/services", "/apis/rbac.authorization.k8s.io/v1/clusterroles",
		"/apis/scheduling.k8s.io/v1/priorityclasses"}
	listIdle := func() {
		for _, each := range idle {
			modest.Must(http.MethodGet, each+"?resourceVersion=0", nil)
		}
	}
	listIdle()
	listIdle() // a stream that is used twice is kept
	first := p.direct.Create(path, bed.ConfigMap("a", ""))
	paused := modest.Watch(path + "?resourceVersion=" + first.ResourceVersion)
	const changes = 100
	for range changes {
		p.direct.Patch(path+"/a", configMap(100<<10)("a"))
	}
	bed.Sleep(p.t.Context(), 2*time.Second) // history that is younger is never trimmed
	other.Forget()
	before := other.Count(relay.FullLists(""))

	bed.NewClient(p.t, proxy.Cluster("greedy"), bed.Admin).Must(http.MethodGet, large+"?limit=1", nil)
	awaitLoads(proxy)
	for _, watch := range []*bed.Watch{paused, modest.Watch(path + "?resourceVersion=" + first.ResourceVersion)} {
		for range changes {
			watch.Expect(bed.Modified, "a")
		}
	}
	listIdle()
	const what = "a cluster lists what can't fit"
	atMost(p.t, what+": lists that another had to make again", float64(other.Count(relay.FullLists(""))-before), 0)
	proxy.expectWithinLimit(what)
}

// longSelectors measures how late one user's events are while another lists and watches by a selector of 60 KB.
func (p pressure) longSelectors() {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	p.fill(path, 2000, func(name string) bed.Map { return bed.ConfigMap(name, "", "app=a", "tier=b") })
	terms := make([]string, 0, 7000)
	for i := range cap(terms) {
		terms = append(terms, fmt.Sprintf("k%d!=v", i))
	}
	heavy := path + "?resourceVersion=0&labelSelector=" + url.QueryEscape(strings.Join(terms, ","))
	user := p.cluster.NewUser()
	p.direct.Grant(user, "", bed.Read("configmaps"))

	lateness := func(endpoint bed.Endpoint) float64 {
		ctx, stop := context.WithCancel(p.t.Context())
		var loops sync.WaitGroup
		defer loops.Wait()
		defer stop()
		victim := bed.NewClient(p.t, endpoint, bed.Admin).Watch(path + "?resourceVersion=" + p.direct.List(path+"?limit=1").Metadata.ResourceVersion)
		defer victim.Close()
		sender := bed.NewClient(p.t, endpoint, user)
		for range 4 {
			loops.Go(func() {
				for ctx.Err() == nil {
					_, _ = sender.Try(http.MethodGet, heavy, nil) // whatever becomes of it is the sender's
				}
			})
		}
		var delays []float64
		for range 40 {
			bed.Sleep(ctx, 100*time.Millisecond)
			sent := time.Now()
			p.direct.Patch(path+"/"+objectName(0), configMap(100)(objectName(0)))
			victim.Expect(bed.Modified, objectName(0))
			delays = append(delays, time.Since(sent).Seconds())
		}
		slices.Sort(delays)
		return delays[len(delays)*9/10]
	}
	directly := lateness(p.cluster.Endpoint)
	p.inPod(256, func(p pressure, proxy *pod) {
		what := fmt.Sprintf("four loops list by a 60 KB selector: another's event, p90 seconds (directly %.3f)", directly)
		atMost(p.t, what, lateness(proxy.Endpoint), directly+0.1)
	})
}

// fetches has 100 watches each need a list of its own from a cluster that answers none of them.
func (p pressure) fetches() {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	link := relay.StartHTTP(p.t, p.cluster.Endpoint, relay.HTTPOptions{})
	proxy := startPod(p.t, 256, nil, bed.KubeContext{Name: "test", Endpoint: link.Endpoint, User: bed.Reader})
	client := proxy.Client(bed.Admin).With("Accept", asTable.accept) // a Table's initial state is always listed
	client.Watch(path)
	selected := relay.Lists("configmaps").With("labelSelector")
	link.Use(relay.Stall(selected))
	openLists := func() int { return link.Count(selected.And(func(r relay.Request) bool { return r.Open })) }

	ctx, leave := context.WithTimeout(p.t.Context(), 8*time.Second)
	defer leave()
	var consumers sync.WaitGroup
	for i := range 100 {
		consumers.Go(func() {
			if body, err := open(ctx, client, format{accept: asTable.accept}, fmt.Sprint(path, "?watch=true&labelSelector=n%3D", i)); err == nil {
				body.Close()
			}
		})
	}
	most := 0
	for bed.Sleep(ctx, 50*time.Millisecond) {
		most = max(most, openLists())
	}
	consumers.Wait()
	atMost(p.t, "100 watches that each need a list: upstream lists at once", float64(most), 4)
	if most == 0 {
		p.t.Errorf("no watch needed a list")
	}
	bed.WaitFor(p.t, "lists that outlast their consumers", 0, openLists)
}

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// awaitLoads waits until no stream is loading.
func awaitLoads(p *pod) {
	p.WaitUntil(func() error {
		if p.Metrics().Sum("watchproxy_streams", "state=loading") > 0 {
			return errors.New("a stream is loading")
		}
		return nil
	})
}

// tooLarge starts streams that can't fit.
func (p pressure) tooLarge() {
	crd, namespace := p.direct.CreateCRD(bed.CRD{}), p.direct.NewNamespace()
	p.fill(bed.ConfigMaps(namespace), 300, configMap(500<<10))
	p.fill(crd.Path(namespace), 300, func(name string) bed.Map { return crd.Object(name, filler(500<<10)) })
	try := func(what string, f format, path string) {
		p.inPod(256, func(p pressure, proxy *pod) {
			client := proxy.Client(bed.Admin)
			if f == asTable { // a Table's list is forwarded, and its watch is shared
				bed.Check(p.t, streamList(p.t.Context(), client, f, path))
			} else {
				client.With("Accept", f.accept).Must(http.MethodGet, path+"?limit=1", nil)
			}
			awaitLoads(proxy)
			proxy.expectWithinLimit("a stream of 300 " + what + " of 500 KiB, as " + f.name)
		})
	}
	for _, f := range formats {
		try("ConfigMaps", f, bed.ConfigMaps(namespace))
	}
	try("custom resources", asJSON, crd.Path(namespace))
}

// passThrough has informers start on resources that are never held.
func (p pressure) passThrough() {
	crd, namespace := p.direct.CreateCRD(bed.CRD{}), p.direct.NewNamespace()
	secrets := bed.Collection("v1", "secrets", namespace)
	p.fill(secrets, 500, func(name string) bed.Map {
		return bed.Map{"metadata": bed.Map{"name": name}, "stringData": bed.Map{"value": filler(100 << 10)}}
	})
	p.fill(crd.Path(namespace), 500, func(name string) bed.Map { return crd.Object(name, filler(100<<10)) })
	try := func(what string, f format, path string) {
		p.inPod(1024, func(p pressure, proxy *pod) {
			p.together(10, 10, func(int) error { return streamList(p.t.Context(), proxy.Client(bed.Admin), f, path) })
			proxy.expectGrowth("10 streaming lists of 500 "+what+" of 100 KiB, as "+f.name, 150)
		}, "--no-cache=*")
	}
	try("Secrets", asJSON, secrets)
	try("Secrets", asProtobuf, secrets)
	try("custom resources", asJSON, crd.Path(namespace))
}

// largeState has a crowd of users start dedicated watches on a collection that is larger than the pod.
// Each reads too slowly to finish within the minute that the API server gives a list.
func (p pressure) largeState() {
	const objects, objectBytes, users, readTime = 400, 512 << 10, 12, 80 * time.Second
	secrets := bed.Collection("v1", "secrets", p.direct.NewNamespace())
	p.fill(secrets, objects, secret(objectBytes))
	crowd := make([]bed.User, users)
	for i := range crowd {
		crowd[i] = p.cluster.NewUser()
	}
	p.direct.GrantAll(crowd, "", bed.Read("secrets"))
	p.inPod(128, func(p pressure, proxy *pod) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(p.t.Context(), 2*readTime)
		defer cancel()
		p.together(users, users, func(i int) error {
			body, err := open(ctx, proxy.Client(crowd[i]), asJSON, secrets+withState)
			if err != nil {
				return err
			}
			defer body.Close()
			events := bufio.NewReader(body)
			for n := range objects {
				bed.Sleep(ctx, time.Until(began.Add(readTime*time.Duration(n)/objects)))
				if event, err := events.ReadBytes('\n'); err != nil || !bytes.HasPrefix(event, []byte(`{"type":"ADDED"`)) {
					return errors.Join(fmt.Errorf("event %d, after %s, is %.400q", n, time.Since(began), event), err)
				}
			}
			return readUntil(events, "k8s.io/initial-events-end")
		})
		proxy.expectWithinLimit(fmt.Sprintf("%d users each got 200 MiB of state on a dedicated watch, in %.0f s", users, time.Since(began).Seconds()))
	})
}

// abandonedLists leaves snapshots behind, each of objects that have changed since.
func (p pressure) abandonedLists() {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	p.fill(path, 20, configMap(1e6))
	p.inPod(256, func(p pressure, proxy *pod) {
		client, fromCache := proxy.Client(bed.Admin), 0
		for i := range 400 {
			changed := p.direct.Patch(path+"/"+objectName(i%20), configMap(1e6)(objectName(i%20)))
			if i%4 == 0 && client.Get(path+"?limit=1&resourceVersion="+changed.ResourceVersion+
				"&resourceVersionMatch=NotOlderThan").Source() == "cache" {
				fromCache++
			}
		}
		what := fmt.Sprintf("400 changes of 1 MB beside 100 abandoned lists (%d from the cache)", fromCache)
		atMost(p.t, what+": live MiB", measure(p.t, proxy.Proxy).heap/mebibyte, 1.5*proxy.budget())
		proxy.expectWithinLimit(what)
		if fromCache < 50 {
			p.t.Errorf("too few lists left a snapshot")
		}
	}, "--share-at-once") // or a lone consumer's first page would start no stream
}

// largeEvents has watchers of one stream share each large object.
func (p pressure) largeEvents() {
	try := func(what string, count int, f format, dialerFor func(*pod) dialer) {
		p.inPod(1024, func(p pressure, proxy *pod) {
			p.sendLargeEvents(count, f, dialerFor(proxy))
			proxy.expectGrowth(fmt.Sprintf("two updates of 1 MB to %d slow %s, as %s", count, what, f.name), 200)
		})
	}
	for _, f := range formats {
		try("HTTP/2 watchers", 1000, f, narrowDialer)
	}
	try("WebSockets", 300, asJSON, socketDialer)
}

// dedicatedEvents has each watcher read its own copy of each large object, so that most must wait for their turn.
func (p pressure) dedicatedEvents() {
	try := func(limit, count int, f format) {
		p.inPod(limit, func(p pressure, proxy *pod) {
			p.sendLargeEvents(count, f, narrowDialer(proxy))
			proxy.expectWithinLimit(fmt.Sprintf("two updates of 1 MB to %d dedicated watches, as %s", count, f.name))
		}, "--no-cache=*")
	}
	try(128, 128, asJSON)
	try(512, 1200, asProtobuf)

	path := bed.ConfigMaps(p.direct.NewNamespace())
	p.fill(path, 4, configMap(1e6))
	p.inPod(128, func(p pressure, proxy *pod) {
		client := proxy.Client(bed.Admin)
		bed.Check(p.t, streamList(p.t.Context(), client, asJSON, path)) // a credential that is unproven gets little room
		p.together(100, 100, func(int) error { return streamList(p.t.Context(), client, asJSON, path) })
		proxy.expectWithinLimit("an initial state of four objects of 1 MB to 100 dedicated watches")
	}, "--no-cache=*")
}

// sendLargeEvents sends two objects of 1 MB to watchers that read nothing until both have been written.
func (p pressure) sendLargeEvents(count int, f format, dial dialer) {
	path, name := bed.ConfigMaps(p.direct.NewNamespace()), "large"
	created := p.direct.Create(path, bed.ConfigMap(name, ""))
	query := "?watch=true&fieldSelector=metadata.name%3D" + name + "&resourceVersion=" + created.ResourceVersion
	bodies := make([]io.ReadCloser, count)
	p.together(count, 16, func(i int) (err error) {
		bodies[i], err = dial(f, path+query)
		return err
	})
	for _, last := range []string{"first", "second"} {
		p.direct.Patch(path+"/"+name, bed.ConfigMap(name, filler(1e6)+"-"+last))
	}
	bed.Sleep(p.t.Context(), 2*time.Second) // the watchers are slow
	p.together(count, count, func(i int) error {
		defer bodies[i].Close()
		return readUntil(bodies[i], "-second")
	})
}

// manyLists asks for far more gzipped lists at once than can be made.
func (p pressure) manyLists() {
	path := bed.ConfigMaps(p.direct.NewNamespace())
	p.fill(path, 2000, configMap(2<<10))
	p.inPod(256, func(p pressure, proxy *pod) {
		user := p.cluster.NewUser()
		p.direct.Grant(user, "", bed.Read("configmaps"))
		client := proxy.Client(user).With("Accept-Encoding", "gzip")
		client.Must(http.MethodGet, path, nil)
		var served, refused atomic.Int64
		p.together(900, 900, func(int) error {
			response, err := client.Open(p.t.Context(), http.MethodGet, path+"?resourceVersion=0", nil)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			switch {
			case response.StatusCode == http.StatusOK:
				served.Add(1)
			case response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "":
				refused.Add(1)
			default:
				return fmt.Errorf("a list got %s", response.Status)
			}
			_, err = io.Copy(io.Discard, response.Body)
			return err
		})
		proxy.expectWithinLimit(fmt.Sprintf("900 gzipped lists at once (%d served, %d told to retry)", served.Load(), refused.Load()))
	})
}

package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"slices"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// burden is what some work costs the cluster, and how long it takes.
type burden struct{ bytes, cpu, took float64 }

// relief measures work with and without the proxy. prepare does what isn't measured, and returns what is.
func (b *bench) relief(work string, prepare func(*bench, *server) (measured func())) []line {
	results := map[subject]burden{}
	for _, subject := range withAndWithout {
		b.part(func(b *bench) {
			link := relay.StartTCP(b.t, b.cluster.Endpoint)
			s := b.start(subject, link.Endpoint)
			measured := prepare(b, s)
			defer b.profile(s, 3*time.Second)()
			_, before := link.Bytes()
			cpu, start := b.cpuMeter(b.cluster.Pid()), time.Now()
			measured()
			_, after := link.Bytes()
			results[subject] = burden{float64(after - before), cpu(), time.Since(start).Seconds()}
		})
	}
	return []line{
		newLine(work+": bytes from the API server", bytesUnit, results, func(r burden) float64 { return r.bytes }),
		newLine(sub+"API server CPU", seconds, results, func(r burden) float64 { return r.cpu }),
		newLine(sub+"time", seconds, results, func(r burden) float64 { return r.took }),
	}
}

// informers sends what client-go's informers do, a streaming list in protobuf, to a proxy with nothing cached.
func (b *bench) informers() []line {
	const count = 50
	d := b.dataset(b.count(5000))
	path := d.path() + "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	lines := b.relief(fmt.Sprintf("%d informers start at once on %s objects", count, commas(d.size)), func(b *bench, s *server) func() {
		return func() {
			c := b.gather(s, watchers{count: count, perConnection: 1, format: protobufFormat, path: func(int) string { return path }})
			// Each ends with a bookmark.
			if due := int64(count * (d.size + 1)); !c.await(b.t.Context(), due, time.Minute) {
				b.t.Fatalf("%s sent %d of %d initial events", s.subject, c.delivered.Load(), due)
			}
		}
	})
	lines[0].charted = true
	return lines
}

// relist does what Argo CD does every ten minutes, and measures the second time.
func (b *bench) relist() []line {
	d := b.dataset(b.count(5000))
	kinds := b.watchableKinds()
	lines := b.relief(fmt.Sprintf("Argo CD lists %d kinds again, one of over %s objects", len(kinds), commas(d.size)), func(b *bench, s *server) func() {
		client := b.client(s).With("Accept-Encoding", "gzip")
		round := func() { b.parallel(len(kinds), 50, func(i int) error { return b.listPages(client, kinds[i]) }) }
		round()
		b.touch()
		return round
	})
	lines[0].charted = true
	return lines
}

// watchableKinds returns the collections that can be listed and watched, at their preferred versions.
func (b *bench) watchableKinds() (paths []string) {
	var root struct {
		Groups []struct{ PreferredVersion struct{ GroupVersion string } }
	}
	b.admin.Get("/apis").Decode(b.t, &root)
	bases := []string{"/api/v1"}
	for _, group := range root.Groups {
		bases = append(bases, "/apis/"+group.PreferredVersion.GroupVersion)
	}
	for _, base := range bases {
		var discovery struct {
			Resources []struct {
				Name  string
				Verbs []string
			}
		}
		b.admin.Get(base).Decode(b.t, &discovery)
		for _, resource := range discovery.Resources {
			if slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "watch") {
				paths = append(paths, base+"/"+resource.Name)
			}
		}
	}
	return paths
}

func (b *bench) listPages(client *bed.Client, path string) error {
	for query := "?limit=500"; ; {
		token, err := b.page(client, path+query)
		if token == "" || err != nil {
			return err
		}
		query = "?limit=500&continue=" + url.QueryEscape(token)
	}
}

// page reads one page and returns its continue token.
func (b *bench) page(client *bed.Client, path string) (string, error) {
	response, err := open(b.t.Context(), client, path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var body io.Reader = response.Body
	if response.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return "", err
		}
	}
	var list struct{ Metadata struct{ Continue string } }
	err = json.NewDecoder(body).Decode(&list)
	return list.Metadata.Continue, err
}

// reviewing is what users' first reads cost. cpu is the API server's, for each user.
type reviewing struct {
	first, again []time.Duration
	cpu, reviews float64
}

func (b *bench) accessReviews() []line {
	d := b.dataset(10)
	path := d.path() + "?resourceVersion=0"
	b.admin.GrantGroup("system:authenticated", d.namespace, bed.Read("configmaps"))
	users := make([]bed.User, b.count(500))
	for i := range users {
		users[i] = b.cluster.NewUser()
	}
	results := each(b, withAndWithout, func(b *bench, s *server) (r reviewing) {
		client := b.client(s)
		b.timed(client, path)
		round := func() (times []time.Duration) {
			for _, user := range users {
				times = append(times, b.timed(client.With("Authorization", "Bearer "+user.Token), path))
			}
			return times
		}
		before := b.cluster.Requests("POST", "selfsubjectaccessreviews")
		defer b.profile(s, time.Second)()
		cpu := b.cpuMeter(b.cluster.Pid())
		r.first = round()
		r.cpu = cpu() / float64(len(users))
		r.again = round()
		r.reviews = float64(b.cluster.Requests("POST", "selfsubjectaccessreviews") - before)
		return r
	})
	return []line{
		newLine(commas(len(users))+" users list 10 objects twice: median time of the first", seconds, results, func(r reviewing) float64 { return median(r.first) }),
		newLine(sub+"API server CPU for the first", seconds, results, func(r reviewing) float64 { return r.cpu }),
		newLine(sub+"median time of the second", seconds, results, func(r reviewing) float64 { return median(r.again) }),
		newLine(sub+"access reviews", number, results, func(r reviewing) float64 { return r.reviews }),
	}
}

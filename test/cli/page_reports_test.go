package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

// These steps of TestTheStatusPage need a /status that is slow, or larger than a test's proxy can make.

// withStatus returns an address with the proxy's page, and another /status.
func (p page) withStatus(t *testing.T, status http.HandlerFunc) string {
	admin, err := url.Parse(p.proxy.AdminURL)
	bed.Check(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(admin))
	mux.HandleFunc("/status", status)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

// withClusters serves the proxy's report with other clusters. Each is its "prod", with some fields replaced.
func (p page) withClusters(t *testing.T, changes func() []bed.Map) string {
	var report struct {
		Version  string    `json:"version"`
		Started  string    `json:"started"`
		Time     string    `json:"time"`
		Clusters []bed.Map `json:"clusters"`
	}
	p.proxy.Status(&report)
	prod := report.Clusters[1]
	return p.withStatus(t, func(w http.ResponseWriter, _ *http.Request) {
		changed := report
		changed.Clusters = nil
		for _, change := range changes() {
			changed.Clusters = append(changed.Clusters, prod.With(change))
		}
		_ = json.NewEncoder(w).Encode(changed)
	})
}

// watchesOf returns so many watches of pods, two to a user.
func watchesOf(count int) []bed.Map {
	watches := make([]bed.Map, count)
	for i := range watches {
		watches[i] = bed.Map{
			"user": fmt.Sprint("user-", i/2), "resource": "pods", "source": "cache", "since": "2026-01-01T00:00:00Z",
			"lagEvents": 0, "lagSeconds": 0,
		}
	}
	return watches
}

func (p page) testStale(t *testing.T) {
	report := p.proxy.Admin.Get("/status").Body
	var asked atomic.Int64
	answer := make(chan struct{})
	p.open(p.withStatus(t, func(w http.ResponseWriter, r *http.Request) {
		switch asked.Add(1) {
		case 1:
		case 2:
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = w.Write(report)
	}) + "?cluster=prod")
	p.waitText("#problems", "No problem matches")

	// It is said while the request still hangs, and the next one follows that one at once.
	lacks(t, p.waitText("#problems", "The proxy is slow to answer"), "No problem")
	p.expect(`/^stale\s+data from \d+s ago$/.test(connection.innerText) + " " + document.title`, "true (stale) watchproxy")
	p.eval(`window.setTimeout = (real => (f, pause) => real(f, window.pause = pause))(setTimeout)`)
	close(answer)
	p.waitText("#problems", "There is no answer from the proxy (HTTP 502)")
	p.expect("window.pause <= 2000", "true")

	p.open(p.proxy.AdminURL)
	p.waitText("#connection", "live")
	p.expect("document.body.className", "")
}

func (p page) testFilter(t *testing.T) {
	p.open(p.withClusters(t, func() []bed.Map {
		return []bed.Map{
			{"name": "prod-2", "consumers": watchesOf(2)},
			{"name": "prod-20", "consumers": watchesOf(20), "state": "down"},
			{"name": "a&b c", "consumers": watchesOf(4)},
		}
	}))
	p.waitText("#consumers h2", "26 open")
	p.typeFilter("prod-2")
	onlyProd2 := func() {
		t.Helper()
		p.waitText("#consumers h2", "Watches 2 open")
		lacks(t, p.text("main"), "prod-20", "All is well")
		bed.Contains(t, p.text("main"), "Showing 1 of 3 clusters 1 problem hidden", "No problem matches the filter",
			"sent to prod-2,", "Open watches 4 →", "Clusters 1 ", "Streams 1 shared upstream watch ")
	}
	onlyProd2()
	p.open(p.eval("location.href"))
	onlyProd2()
	p.expect("filter.value", "prod-2")

	p.typeFilter("prod- user-9")
	bed.Contains(t, p.waitText("#consumers", "2 open"), "prod-20 user-9 pods 2")
	p.typeFilter("nothing-has-this")
	p.waitText("#problems", "Nothing matches the filter")
	p.expect(`document.querySelectorAll("table, .tile").length`, "0")

	p.click("#scope a")
	p.waitText("#consumers h2", "26 open")
	p.click("#problems h2 a")
	bed.Contains(t, p.waitText("main", "Watches 20 open"), "Cluster prod-20 is down")
	p.eval("history.back()")
	p.waitText("#consumers h2", "26 open")
	p.click(`#clusters a[href="?cluster=a%26b+c"]`)
	bed.Contains(t, p.waitText("main", "Watches 4 open"), "Cluster a&b c Showing 1 of 3")
}

func (p page) testRedraw(t *testing.T) {
	var state atomic.Value
	state.Store("ready")
	p.resize(800, 400)
	defer p.resize(1280, 800)
	p.open(p.withClusters(t, func() []bed.Map {
		return []bed.Map{{"name": "a", "consumers": watchesOf(40)}, {"name": "b", "state": state.Load()}}
	}))
	p.waitText("#consumers button", "Show more")
	p.click("#consumers button")
	p.waitText("#consumers button", "Show fewer")
	p.expect("document.activeElement.innerText", "Show fewer")

	const place = `[document.activeElement.innerText, getSelection(), document.querySelector("#clusters .scroller").scrollLeft,
		Math.round(clusters.getBoundingClientRect().top)]`
	p.eval(`[document.querySelector("#clusters tbody tr:last-child a").focus(),
		getSelection().selectAllChildren(document.activeElement),
		document.querySelector("#clusters .scroller").scrollLeft = 30, clusters.scrollIntoView()]`)
	before := p.eval(place)
	bed.Contains(t, before, "b,b,30,")
	state.Store("down") // which moves its row to the top
	p.waitText("#clusters tbody tr", "b down")
	p.expect(place, before)
}

func (p page) testCrowd(t *testing.T) {
	watches := watchesOf(10_000)
	watches[9999] = watches[9999].With(bed.Map{"lagEvents": 500, "lagSeconds": 30, "namespace": "web"})
	p.open(p.withClusters(t, func() []bed.Map { return []bed.Map{{"consumers": watches}} }))
	bed.Contains(t, p.waitText("#consumers", "10,000 open"), "Show more (4,990 hidden)")
	p.waitText("#consumers tbody tr", "user-4999")
	p.waitText("#problems", "user-4999 is behind on 1 watch: 500 events, 30s behind: pods in web")
	p.typeFilter("user-1234")
	if shown := p.waitText("#consumers tbody", "user-1234"); shown != "prod user-1234 pods 2 0 none" {
		t.Errorf("the filter left %q", shown)
	}
	lacks(t, p.text("#problems"), "user-4999")
}

func (p page) testFilteredOutage(t *testing.T) {
	outage := bed.Map{"cause": "it is off", "cure": "Run `watchproxy doctor <b>`."}
	queues := []bed.Map{{"work": "list", "running": 4, "waiting": 7, "refused": 0, "busiestUser": "greedy"}}
	p.open(p.withClusters(t, func() []bed.Map {
		return []bed.Map{
			{"name": "prod-3", "state": "down", "lastError": outage}, {"name": "prod-4", "state": "down", "streams": []bed.Map{}, "consumers": []bed.Map{}},
			{"name": "prod-5", "queues": queues},
		}
	}))
	p.waitText("#problems", "Requests wait their turn in prod-5 7 for list work, most of all those of greedy")
	for _, filter := range []string{"prod-3 configmaps", "prod-3 nothing-has-this", "configmaps"} {
		p.typeFilter(filter)
		lacks(t, p.waitText("#problems", "Cluster prod-3 is down it is off Run watchproxy doctor <b>."), "prod-4", "prod-5")
	}
	p.expect(`document.querySelector("#problems code").textContent`, "watchproxy doctor <b>")
}

func (p page) testFleet(t *testing.T) {
	usage := func(user string, minute int) bed.Map {
		count := bed.Map{"minute": minute, "total": 9}
		return bed.Map{
			"user": user, "watches": 0, "requests": count, "bytes": count, "events": count, "load": count,
			"upstream": count, "overhead": count, "causes": []bed.Map{{"reason": "write", "requests": count}},
		}
	}
	p.open(p.withClusters(t, func() (clusters []bed.Map) {
		for _, i := range []int{1, 10, 2} {
			clusters = append(clusters, bed.Map{"name": fmt.Sprint("prod-", i), "top": []bed.Map{usage("argo", 2), usage("idle", 0)}})
		}
		for i := range 27 {
			clusters = append(clusters, clusters[0].With(bed.Map{"name": fmt.Sprint("test-", i)}))
		}
		return clusters
	}))
	if rows := p.waitText("#top tbody", "argo"); rows != "30 clusters argo 0 60 → 120 60 B 60 write 60, overhead 60" {
		t.Errorf("the consumers are %q", rows)
	}

	p.resize(390, 800)
	defer p.resize(1280, 800)
	p.wait(`[...document.querySelectorAll("#clusters tbody a")].map(a => a.innerText).join() === "prod-1,prod-2,prod-10"`)
	p.expect(`document.body.scrollHeight < 4000 || document.body.scrollHeight`, "true")
	p.click(`#sections a[href="#streams"]`)
	p.wait(`(gap => gap >= 0 && gap < 50)(streams.getBoundingClientRect().top - document.querySelector("header").offsetHeight)`)
	p.click("h1 a")
	p.wait("scrollY === 0")
}

func (p page) testRate(t *testing.T) {
	var report bed.Map
	p.proxy.Status(&report)
	var whole struct{ Clusters []bed.Map }
	p.proxy.Status(&whole)
	// Each poll is a second later by the proxy's clock, and every third has one more event.
	var polls atomic.Int64
	p.open(p.withStatus(t, func(w http.ResponseWriter, _ *http.Request) {
		second := polls.Add(1)
		prod := whole.Clusters[1].With(bed.Map{"eventsReceived": second / 3, "eventsSent": second / 3})
		_ = json.NewEncoder(w).Encode(report.With(bed.Map{"time": time.Unix(2e9+second, 0), "clusters": []bed.Map{prod}}))
	}))
	p.eval(`window.setTimeout = (real => f => real(f, 0))(setTimeout)`)
	bed.WaitFor(t, "a minute has passed", true, func() bool { return polls.Load() > 62 })
	for range 6 {
		bed.Contains(t, p.text("#tiles"), "Events out 0.3/s from 0.3/s in")
		seen := polls.Load()
		bed.WaitFor(t, "there was another poll", true, func() bool { return polls.Load() > seen })
	}
	p.open("about:blank")
}

func (p page) testOwnedStreams(t *testing.T) {
	stream := func(owned bool, events int) bed.Map {
		return bed.Map{
			"resource": "pods", "format": "json", "state": "live", "owned": owned, "events": events,
			"consumers": 1, "objects": 5, "bytes": 100, "historyBytes": 0, "reconnects": 0,
		}
	}
	var report bed.Map
	p.proxy.Status(&report)
	var whole struct{ Clusters []bed.Map }
	p.proxy.Status(&whole)
	prod := whole.Clusters[1].With(bed.Map{"streams": []bed.Map{stream(false, 0), stream(true, 900), stream(true, 0)}})
	var polls atomic.Int64
	p.open(p.withStatus(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(report.With(bed.Map{"time": time.Unix(2e9+polls.Add(1), 0), "clusters": []bed.Map{prod}}))
	}))
	p.waitText("#tiles", "Events out 0/s") // so there are rates
	// No stream has had an event meanwhile, though one has had more than another.
	bed.Contains(t, p.text("#streams"), "1 shared upstream watch · 2 for one consumer alone",
		"all namespaces · json 1 5 100 B 0 never", "json · 2 owners 2 10 200 B 0 never")
}

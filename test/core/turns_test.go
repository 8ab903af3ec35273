package core_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// sharedSeats is how much costly work one user can have running.
const sharedSeats = 16

// stallLists starts lists that are never read, each of which keeps a seat until stop.
func (f *fixture) stallLists(proxy *bed.Proxy, user bed.User, count int) (stop func()) {
	transport := proxy.Transport(f.t, user, bed.HTTP2)
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}
	ctx, stop := context.WithCancel(f.t.Context())
	for range count {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, proxy.URL+f.configMaps+"?"+anyVersion, nil)
		bed.Check(f.t, err)
		request.Header.Set("Authorization", "Bearer "+user.Token)
		response, err := transport.RoundTrip(request)
		bed.Check(f.t, err)
		f.t.Cleanup(func() { _ = response.Body.Close() })
	}
	return stop
}

// secondToken returns a service account with another token.
func (f *fixture) secondToken(account bed.User, name string) bed.User {
	var issued struct{ Status struct{ Token string } }
	path := bed.Collection("v1", "serviceaccounts", f.namespace) + "/" + name + "/token"
	f.admin.Must(http.MethodPost, path, bed.Map{"spec": bed.Map{"expirationSeconds": 4000}}).Decode(f.t, &issued)
	account.Token = issued.Status.Token
	return account
}

func TestAUserWhoFillsTheSeatsWaitsAloneAndOnlyForCostlyWork(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint)
	leases := bed.Collection("coordination.k8s.io/v1", "leases", f.namespace)
	f.admin.Create(f.configMaps, bulky("bulk", 200))
	f.admin.Create(leases, named("bulk").With(bed.Map{"spec": bed.Map{"holderIdentity": strings.Repeat("x", 200<<10)}}))
	for _, path := range []string{f.configMaps, leases} {
		f.watchFrom("cache", proxy.Client(bed.Admin), path+"?"+anyVersion).Expect(bed.Added, "bulk")
	}
	greedy := f.admin.NewServiceAccount(f.namespace, "greedy")
	f.admin.Grant(greedy, f.namespace, bed.Allow("configmaps", "*"), bed.Read("leases.coordination.k8s.io"))
	stop := f.stallLists(proxy, greedy, sharedSeats)
	defer stop()

	client, hurried := proxy.Client(f.secondToken(greedy, "greedy")), "?timeout=2s&"+anyVersion
	for work, refused := range map[string]*bed.Response{
		"list": get(client, f.configMaps+hurried), "initial-state": tryWatch(t, client, f.configMaps+hurried).Response,
	} {
		isStatus(t, refused, http.StatusTooManyRequests, greedy.Name, work, "status queues")
		if refused.Header.Get("Retry-After") == "" || refused.Reason() != "over-limit" {
			t.Errorf("the refusal of %s has the headers %v", work, refused.Header)
		}
		waitMetric(t, proxy, 1, "watchproxy_queue_refused_total", "work="+work)
	}

	client.Create(f.configMaps, named("small"))
	for what, response := range map[string]*bed.Response{
		"a small list":        client.Get(f.configMaps + "?fieldSelector=metadata.name%3Dsmall&" + anyVersion),
		"a list of Leases":    client.Get(leases + "?" + anyVersion),
		"another user's list": proxy.Client(bed.Admin).Get(f.configMaps + "?" + anyVersion),
	} {
		if response.Source() != "cache" {
			t.Errorf("%s is from %q (%s)", what, response.Source(), response.Reason())
		}
	}

	// A most-recent list this small would be forwarded whenever the cluster has had another write.
	f.watchFrom("cache", proxy.Client(bed.Admin), f.configMaps+"?fieldSelector=metadata.name%3Dsmall&"+anyVersion).Expect(bed.Added, "small")
	var queued *bed.Response
	var listing sync.WaitGroup
	var err error
	listing.Go(func() { queued, err = client.Try(http.MethodGet, f.configMaps+"?"+anyVersion, nil) })
	waitMetric(t, proxy, 1, "watchproxy_queue_waiting", "work=list")
	var whole struct {
		Clusters []struct{ Queues []queueRow }
	}
	proxy.Status(&whole)
	stop()
	listing.Wait()
	bed.Check(t, err)
	want := queueRow{"list", greedy.Name, sharedSeats, 1, 1}
	if got := whole.Clusters[0].Queues[1]; got != want {
		t.Errorf("the status has %+v, want %+v", got, want)
	}
	var list bed.List
	queued.Decode(t, &list)
	if diff := bed.NewState(list).Diff(f.admin.List(f.configMaps)); diff != nil || queued.Source() != "cache" {
		t.Errorf("the list that waited is from %q (%s): %v", queued.Source(), queued.Reason(), diff)
	}
	waitMetric(t, proxy, 0, "watchproxy_queue_running")
}

type queueRow struct {
	Work, BusiestUser         string
	Running, Waiting, Refused int
}

func TestDedicatedWatchesThatHangOpenAFewAtATimeAndHoldUpNoOtherUser(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint)
	greedy := f.admin.NewServiceAccount(f.namespace, "greedy")
	f.admin.Grant(greedy, f.namespace, bed.Read("secrets"))
	hanging := relay.Lists("secrets").And(from(greedy)).And(func(r relay.Request) bool { return !probes(r) })
	link.Use(relay.Stall(hanging))

	var opening sync.WaitGroup
	t.Cleanup(opening.Wait)
	client, began := proxy.Client(greedy), time.Now()
	for range sharedSeats + 1 {
		opening.Go(func() {
			response, err := client.Open(t.Context(), http.MethodGet, f.secrets+"?watch=true", nil)
			if err == nil {
				_ = response.Body.Close()
			}
		})
	}
	f.deliver(f.secrets, f.watchFrom("dedicated", proxy.Client(bed.Admin), f.secrets))
	bed.WaitFor(t, "lists that reach the cluster", sharedSeats+1, func() int { return link.Count(hanging) })
	if waited := link.Requests(hanging)[sharedSeats].Time.Sub(began); waited < 2*time.Second {
		t.Errorf("the last began after %v, before any other's turn was over", waited)
	}
}

package core_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

func TestALostRightIsNotHonouredWhileItsReviewsAreThrottled(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=200ms", "--not-found-timeout=1s", shareAtOnce)
	user, binding := f.reader()
	client, old := proxy.Client(user), f.configMaps+"?"+anyVersion
	watch := f.watchConfigMaps(client)
	client.Get(old)
	waitShared(t, proxy, user)

	link.Use(relay.Answer(accessChecks.And(from(user)), http.StatusTooManyRequests))
	f.admin.Revoke(binding)
	bed.Within(t, 20*time.Second, func() error { // well before the decision's own time is over
		if response := get(client, old); response.Code != http.StatusForbidden {
			return fmt.Errorf("a list gets %d from the %s", response.Code, response.Source())
		}
		return nil
	})

	// Once the decision has lapsed, events wait, and then the watch is left to the cluster, which refuses it.
	bed.WaitFor(t, "an event is held", true, func() bool {
		held := f.admin.Create(f.configMaps, named(bed.UniqueName("object"))).Name
		event, err := watch.Poll(time.Second)
		return err != nil || event.Object.Name != held
	})
	events, _ := watch.Rest()
	for _, event := range events {
		if event.Type != bed.Error {
			t.Errorf("with a lapsed decision the watch got %v", event)
		}
	}
}

func TestAWatchThatCannotBeRenewedGoesOnWithItsOwnCredentialAndComesBack(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=200ms", "--authorization-ttl=1s", shareAtOnce)
	user, _ := f.reader()
	watch := f.watchConfigMaps(proxy.Client(user))
	waitShared(t, proxy, user)
	deliverUntil := func(want string) {
		t.Helper()
		bed.WaitFor(t, "the watch's source and reason", want, func() string {
			f.deliver(f.configMaps, watch) // each event comes once, and in order
			row := consumersOf(proxy, user)[0]
			return row.Source + " " + row.Reason
		})
	}

	// A list of one object is let through, since that is also how a dedicated watch checks its version.
	link.Use(relay.Answer(accessChecks.And(from(user)).And(func(r relay.Request) bool { return r.Verb != "list" }),
		http.StatusTooManyRequests))
	deliverUntil("dedicated access-unknown")
	link.Use()
	deliverUntil("cache shared")
	bed.WaitFor(t, "open upstream watches", 1, func() int { return link.OpenWatches("configmaps") })
}

func TestALostRightToImpersonateEndsAWatchAlthoughTheServerCachesIt(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, shareAtOnce)
	reader, _ := f.reader()
	deputy := f.NewUser()
	binding := f.admin.Grant(deputy, "", bed.Allow("users", "impersonate"))
	watch := f.watchConfigMaps(proxy.Client(deputy).As(reader.Name))
	f.settleRBAC(proxy)

	// The relay does what a server does from 1.36.
	lapses := time.Now().Add(10 * time.Second)
	cached := probes.And(from(deputy)).And(func(r relay.Request) bool { return r.Time.Before(lapses) })
	link.Use(relay.Answer(cached, http.StatusOK))
	f.admin.Revoke(binding)
	// No renewal is due for minutes, so only the change to RBAC can do this.
	bed.Within(t, 22*time.Second, func() error { return consumersAre(proxy, 0) })
	endsWith(t, watch, http.StatusForbidden)
}

func TestNoReadWaitsForANameAndAServiceAccountsCostsNothing(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	link.Use(relay.Stall(selfReviews))
	proxy := bed.StartProxy(t, link.Endpoint, "--access-log", shareAtOnce)
	account := f.admin.NewServiceAccount(f.namespace, "agent")
	f.admin.Grant(account, f.namespace, bed.Read("configmaps"))
	f.watchConfigMaps(proxy.Client(account))
	waitShared(t, proxy, account)
	proxy.WaitLog(`"user":"` + account.Name)
	if requests := link.Count(from(account)); requests != 1 {
		t.Errorf("a service account's watch cost %d requests", requests)
	}

	user, _ := f.reader()
	f.watchConfigMaps(proxy.Client(user))
	if failed := proxy.Metrics().Sum("watchproxy_access_reviews_total", "cause=name"); failed > 0 {
		t.Error("the watch was answered only once the lookup of its name had failed")
	}
	proxy.WaitLog(`"user":"token:`)
}

func TestANodeAgentCostsOneRequestForItsSixReads(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, "--access-log")
	f.admin.GrantGroup("system:serviceaccounts:"+f.namespace, "", bed.Read("pods"), bed.Read("nodes"), bed.Read("services"))
	f.admin.NewServiceAccount(f.namespace, "agent")
	start := func(node string) (agent bed.User, forwarded int) {
		agent = f.admin.NewToken(f.namespace, "agent")
		client := proxy.Client(agent)
		for _, path := range []string{
			"/api/v1/pods?fieldSelector=spec.nodeName%3D" + node, "/api/v1/nodes?fieldSelector=metadata.name%3D" + node,
			"/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone",
		} {
			var list bed.List
			response := client.Get(path + "&" + anyVersion)
			response.Decode(t, &list)
			watch := client.Watch(path + "&resourceVersion=" + list.Metadata.ResourceVersion)
			if response.Source() != "cache" || watch.Source() != "cache" {
				forwarded++
			}
		}
		return agent, forwarded
	}

	// The first few agents find the streams still to be loaded.
	bed.WaitFor(t, "the requests of an agent that is served from the cache", 1, func() int {
		agent, forwarded := start(bed.UniqueName("node"))
		return link.Count(from(agent)) + 100*forwarded
	})
	link.Forget()
	const agents = 20
	var later []bed.User // the first few are checked once more, as their own streams end
	for range agents {
		agent, forwarded := start(bed.UniqueName("node"))
		if later = append(later, agent); forwarded > 0 {
			t.Errorf("an agent read %d collections from the cluster", forwarded)
		}
	}
	if names, reviews := link.Count(selfReviews.And(from(later...))), link.Count(accessReviews); names != agents || reviews > 6 {
		t.Errorf("%d agents cost %d requests for their names, and %d reviews", agents, names, reviews)
	}
}

func TestFortyGetsOfAnAdministratorCostAtMostTwoRequests(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	client := bed.StartProxy(t, link.Endpoint, "--session-reads=configmaps").Client(bed.Admin)
	watch := f.watchConfigMaps(client)
	var names []string
	for range 40 {
		names = append(names, f.admin.Create(f.configMaps, named(bed.UniqueName("object"))).Name)
	}
	watch.Take(len(names))
	link.Forget()
	for _, name := range names {
		if source := client.Get(f.configMaps + "/" + name).Source(); source != "cache" {
			t.Errorf("%s came from the %s", name, source)
		}
	}
	if requests := link.Requests(from(bed.Admin)); len(requests) > 2 {
		t.Errorf("they cost %v", requests)
	}
}

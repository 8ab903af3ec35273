package core_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// watchPair is one consumer's shared watch and its dedicated one.
type watchPair struct{ shared, dedicated *bed.Watch }

func (f *fixture) watchBoth(client *bed.Client) watchPair {
	return watchPair{f.watchFrom("cache", client, f.configMaps+"?"+anyVersion), f.watchFrom("dedicated", client, f.secrets)}
}

func (f *fixture) deliverBoth(pairs ...watchPair) {
	f.t.Helper()
	var shared, dedicated []*bed.Watch
	for _, pair := range pairs {
		shared, dedicated = append(shared, pair.shared), append(dedicated, pair.dedicated)
	}
	f.deliver(f.configMaps, shared...)
	f.deliver(f.secrets, dedicated...)
}

// endsWith waits for a watch to end with no more objects. The code is an ERROR's, or 0 for none.
func endsWith(t *testing.T, watch *bed.Watch, codes ...int) {
	t.Helper()
	events, err := watch.Rest()
	code := 0
	if len(events) == 1 && events[0].Type == bed.Error {
		code, events = events[0].Code(), nil
	}
	if err != nil || len(events) > 0 || !slices.Contains(codes, code) {
		t.Errorf("the %s watch ended with code %d and error %v, after %v", watch.Source(), code, err, events)
	}
}

func (f *fixture) reader() (bed.User, bed.Binding) {
	return f.userWith(bed.Read("configmaps"), bed.Read("secrets"))
}

// blindToRBAC is a credential for a proxy that can learn of a lost right only by asking.
func (f *fixture) blindToRBAC() bed.User {
	own, _ := f.userWith(bed.Allow("configmaps", "list", "watch"))
	return own
}

func TestAWatchEndsWithItsRightAndTheOthersGoOn(t *testing.T) {
	for name, start := range map[string]func(*fixture) *bed.Proxy{
		"the proxy watches RBAC": func(f *fixture) *bed.Proxy { return f.proxyAs(bed.Reader, f.Endpoint) },
		"it may not":             func(f *fixture) *bed.Proxy { return f.proxyAs(f.blindToRBAC(), f.Endpoint, "--authorization-ttl=2s") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			proxy := start(f)
			unbound, binding := f.reader()
			emptied, role := f.reader()
			keeper, _ := f.reader()
			lost := []watchPair{f.watchBoth(proxy.Client(unbound)), f.watchBoth(proxy.Client(emptied)), f.watchBoth(proxy.Client(bed.Admin).As(unbound.Name))}
			kept := f.watchBoth(proxy.Client(keeper))
			f.deliverBoth(append(lost, kept)...)

			f.admin.Revoke(binding)
			f.admin.Patch(role.RolePath, bed.Map{"rules": nil})
			// With the default --authorization-ttl no renewal is due for 35 s, so only the RBAC watch can do this.
			bed.Within(t, 30*time.Second, func() error { return consumersAre(proxy, 2) })
			for _, pair := range lost {
				endsWith(t, pair.shared, http.StatusForbidden)
				endsWith(t, pair.dedicated, http.StatusForbidden)
			}
			waitMetric(t, proxy, 6, "watchproxy_watches_ended_total", "cause=revoked")
			f.deliverBoth(kept)
			isStatus(t, tryWatch(t, proxy.Client(unbound), f.configMaps+"?"+anyVersion).Response, http.StatusForbidden)
		})
	}
}

func TestAWatchEndsCleanlyWhenItsTokenDies(t *testing.T) {
	f := newFixture(t)
	proxy := bed.StartProxy(t, f.Endpoint, "--authorization-ttl=2s")
	account := f.admin.NewServiceAccount(f.namespace, "mortal")
	f.admin.Grant(account, f.namespace, bed.Read("configmaps"), bed.Read("secrets"))
	lost, kept := f.watchBoth(proxy.Client(account)), f.watchBoth(proxy.Client(bed.Admin))
	f.deliverBoth(lost, kept)

	f.admin.Delete(bed.Collection("v1", "serviceaccounts", f.namespace) + "/mortal")
	endsWith(t, lost.shared, 0)
	endsWith(t, lost.dedicated, 0)
	isStatus(t, tryWatch(t, proxy.Client(account), f.configMaps+"?"+anyVersion).Response, http.StatusUnauthorized)
	f.deliverBoth(kept)
}

func TestEventsAfterAnOutageReachNobodyWhoseRightLapsedInIt(t *testing.T) {
	f := newFixture(t)
	sockets := relay.StartTCP(t, f.Endpoint)
	proxy := f.proxyAs(f.blindToRBAC(), sockets.Endpoint, "--max-backoff=100ms", "--not-found-timeout=1s")
	loser, binding := f.reader()
	keeper, _ := f.reader()
	client, old := proxy.Client(loser), f.configMaps+"?"+anyVersion
	lost, kept := f.watchBoth(client), f.watchBoth(proxy.Client(keeper))
	f.deliverBoth(lost, kept)
	client.Get(old)

	sockets.Refuse()
	bed.WaitFor(t, "the cluster's state", "down", func() string { return reportOf(proxy).State })
	f.admin.Revoke(binding)
	f.admin.Create(f.configMaps, named("later"))
	f.admin.Create(f.secrets, named("later"))
	bed.WaitFor(t, "the reason for a list", "old-data", func() string { return client.Get(old).Reason() })
	isStatus(t, get(proxy.Client(bed.Admin), old), http.StatusServiceUnavailable) // who has no decision

	sockets.Heal()
	kept.shared.Expect(bed.Added, "later")
	kept.dedicated.Expect(bed.Added, "later")
	if response := get(client, old); response.Code == http.StatusOK {
		t.Errorf("the list was served: %s", response.Body)
	}
	endsWith(t, lost.shared, http.StatusForbidden)
	endsWith(t, lost.dedicated, http.StatusForbidden, 0) // the cluster itself refuses its reconnect
}

func TestALapsedDecisionCoversOnlyOlderData(t *testing.T) {
	f := newFixture(t)
	const ttl = 2 * time.Second
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=100ms", "--authorization-ttl="+ttl.String())
	user, _ := f.reader()
	client, old := proxy.Client(user), f.configMaps+"?"+anyVersion
	watch, witness := f.watchFrom("cache", client, old), f.watchFrom("cache", proxy.Client(bed.Admin), old)
	f.deliver(f.configMaps, watch, witness)
	client.Get(old)

	link.Use(relay.Answer(relay.Token(user.Token), http.StatusServiceUnavailable))
	time.Sleep(ttl) // after which every decision has lapsed
	if list := client.List(old); len(list.Items) != 1 {
		t.Errorf("the older data is %q", list.Names())
	}
	f.admin.Create(f.configMaps, named("newer"))
	witness.Expect(bed.Added, "newer")
	isStatus(t, get(client, old), http.StatusServiceUnavailable)
	if event, err := watch.Poll(200 * time.Millisecond); err == nil {
		t.Errorf("with a lapsed decision the watch got %v", event)
	}
	link.Use()
	watch.Expect(bed.Added, "newer")
}

func TestAStartingServersRefusalsAreNotPassedOn(t *testing.T) {
	f := newFixture(t)
	link := f.relay()
	proxy := bed.StartProxy(t, link.Endpoint, "--max-backoff=100ms", "--not-found-timeout=10m")
	client := proxy.Client(bed.Admin)
	waitState := func(want string) {
		bed.WaitFor(t, "the cluster's state", want, func() string {
			get(client, f.secrets)
			return reportOf(proxy).State
		})
	}
	link.Use(relay.Answer(relay.Any, http.StatusBadGateway))
	waitState("down")
	link.Use(relay.Answer(relay.Any, http.StatusForbidden))
	waitState("ready")
	for _, path := range []string{f.secrets, f.secrets + "?watch=true", f.configMaps, f.configMaps + "/a", "/apis"} {
		isStatus(t, get(client, path), http.StatusServiceUnavailable, "not yet ready")
	}
	link.Use()
	bed.WaitFor(t, "the answer for a missing object", http.StatusNotFound, func() int { return get(client, f.configMaps+"/a").Code })
}

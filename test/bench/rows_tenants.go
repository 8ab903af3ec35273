package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	namespacesPerTenant = 5
	objectsPerNamespace = 5
	rbacVersion         = "rbac.authorization.k8s.io/v1"
)

// tenant has a RoleBinding in each of its namespaces, and no other right.
type tenant struct {
	bed.User
	namespaces []string
}

func (b *bench) newRole(name, resource string) {
	b.admin.Create(bed.Collection(rbacVersion, "clusterroles", ""),
		bed.Map{"metadata": bed.Map{"name": name}, "rules": []bed.Rule{bed.Read(resource)}})
}

func (b *bench) newTenants(count int) []tenant {
	b.newRole("tenant", "configmaps")
	tenants := make([]tenant, count)
	for i := range tenants {
		tenants[i].User = b.cluster.NewUser()
		for n := range namespacesPerTenant {
			tenants[i].namespaces = append(tenants[i].namespaces, fmt.Sprintf("area-%d-tenant-%04d", n, i))
		}
	}
	b.eachNamespace(tenants, func(owner bed.User, namespace string) error {
		err := b.send(http.MethodPost, "/api/v1/namespaces", bed.Map{"metadata": bed.Map{"name": namespace}})
		for i := 0; i < objectsPerNamespace && err == nil; i++ {
			err = b.send(http.MethodPost, bed.ConfigMaps(namespace), object(objectName(i)))
		}
		if err != nil {
			return err
		}
		return b.bindTenant(owner, namespace)
	})
	return tenants
}

func (b *bench) bindTenant(user bed.User, namespace string) error {
	return b.bind(namespace, "tenant", "tenant", bed.Map{"kind": "User", "name": user.Name})
}

func (b *bench) bind(namespace, name, role string, subject bed.Map) error {
	return b.send(http.MethodPost, bed.Collection(rbacVersion, "rolebindings", namespace), bed.Map{
		"metadata": bed.Map{"name": name}, "roleRef": bed.Map{"kind": "ClusterRole", "name": role}, "subjects": []bed.Map{subject},
	})
}

func (b *bench) eachNamespace(tenants []tenant, do func(owner bed.User, namespace string) error) {
	b.parallel(len(tenants)*namespacesPerTenant, 16, func(i int) error {
		owner := tenants[i/namespacesPerTenant]
		return do(owner.User, owner.namespaces[i%namespacesPerTenant])
	})
}

// tenancy is what it costs for every tenant to follow the ConfigMaps of all its namespaces.
type tenancy struct {
	load
	configMapWatches float64
	// firstLists has each tenant's time for its first list, and cold that of the first tenant.
	firstLists []time.Duration
	cold       time.Duration
	// expiry is from a tenant's new RoleBinding to the 410 of its watch of the view.
	expiry time.Duration
}

// tenants has each list and watch through /views/mine. Directly, each needs an informer for every namespace.
func (b *bench) tenants() []line {
	b = b.onNewCluster()
	tenants := b.newTenants(b.count(200))
	bindings := len(tenants) * namespacesPerTenant
	results := eachRoute(b, func(b *bench, way route) tenancy { return b.follow(tenants, way) })

	work := fmt.Sprintf("%s tenants follow %s namespaces, through /views/mine or directly one by one: open watches",
		commas(len(tenants)), commas(bindings))
	watches := newLine(work, number, results, func(r tenancy) float64 { return r.configMapWatches })
	watches.require("1", watches.ours() == 1)
	// A binding takes a review to list. The rest is for each tenant's question about the whole cluster, and its name.
	limit := 2 * bindings
	reviews := newLine(sub+"reviews", number, results, func(r tenancy) float64 { return r.reviews })
	reviews.require("at most 2 for each binding", reviews.ours() <= float64(limit))
	cold := newLine(sub+"the first tenant's first list, with nothing cached", seconds, results, func(r tenancy) float64 {
		return r.cold.Seconds()
	})
	cold.require("under 1 s", cold.ours() < 1)
	median := newLine(sub+"a tenant's first list: median", seconds, results, func(r tenancy) float64 {
		return percentile(r.firstLists, 0.5)
	})
	slowest := newLine(sub+"slowest", seconds, results, func(r tenancy) float64 { return percentile(r.firstLists, 1) })
	slowest.require("under 1 s", slowest.ours() < 1)
	expiry := proxyLine(sub+"from a new RoleBinding to that tenant's 410", seconds, results[watchproxy].expiry.Seconds())
	expiry.require("within 2 s", expiry.ours() <= 2)
	cpu := newLine(sub+"API server CPU", seconds, results, func(r tenancy) float64 { return r.cpu })
	cpu.require("no more than directly", cpu.gain() >= 1)
	return []line{
		watches, reviews,
		newLine(sub+"other requests", number, results, func(r tenancy) float64 { return r.requests - r.reviews }),
		cpu, cold, median, slowest, expiry,
	}
}

// follow has the tenants come one after another. Each must get its own objects and their changes, and no others.
func (b *bench) follow(tenants []tenant, way route) (r tenancy) {
	s, before := b.newSwarm(), b.cluster.OpenWatches("configmaps")
	r.load = b.loadOf(func() {
		for _, t := range tenants {
			client, paths := t.reads(b.t, way)
			start, objects := time.Now(), 0
			for _, path := range paths {
				var list metav1.List
				answer := client.With("Accept", protobufFormat.accept).Get(bed.Query(path, anyVersion))
				bed.Check(b.t, unwrap(answer.Body, &list))
				objects += len(list.Items)
			}
			r.firstLists = append(r.firstLists, time.Since(start))
			if objects != namespacesPerTenant*objectsPerNamespace {
				b.t.Fatalf("%s has listed %d objects", t.Name, objects)
			}
			for _, path := range paths {
				s.add(client, path, anyVersion)
			}
		}
		s.awaitWatching()
	})
	r.cold = r.firstLists[0]

	changes := int64(len(tenants) * namespacesPerTenant)
	b.eachNamespace(tenants, func(_ bed.User, namespace string) error { return b.update(target{namespace, objectName(0)}) })
	s.await("changes have arrived", &s.changes, changes)
	bed.Sleep(b.t.Context(), b.span(aftermath))
	if s.changes.Load() != changes || s.expired.Load() > 0 {
		b.t.Fatalf("%d changes arrived for %d writes, with %d 410s", s.changes.Load(), changes, s.expired.Load())
	}
	// By now a watch that began before the stream did has caught up with it.
	r.configMapWatches = float64(b.cluster.OpenWatches("configmaps") - before)
	if way.proxy != nil {
		start := time.Now()
		bed.Check(b.t, b.bindTenant(tenants[0].User, "default"))
		s.await("watches have expired", &s.expired, 1)
		r.expiry = time.Since(start)
	}
	return r
}

// reads returns the collections that make up all that a tenant has.
func (t tenant) reads(bt bed.T, way route) (client *bed.Client, paths []string) {
	if way.proxy != nil {
		return bed.NewClient(bt, way.View("mine"), t.User), []string{bed.ConfigMaps("")}
	}
	for _, namespace := range t.namespaces {
		paths = append(paths, bed.ConfigMaps(namespace))
	}
	return bed.NewClient(bt, way.Endpoint, t.User), paths
}

// largeTenant has one tenant of many namespaces, far from a cluster whose other RoleBindings keep changing.
// Only the number of those scales.
func (b *bench) largeTenant() []line {
	const namespaces, distance, churnPause, watches = 500, 40 * time.Millisecond, time.Second / 5, 200
	b = b.onNewCluster()
	b.newRole("tenant", "configmaps")
	b.newRole("other", "pods")
	user, bindings := b.cluster.NewUser(), b.count(50_000)
	area := func(i int) string { return fmt.Sprint("area-", i%namespaces) }
	b.parallel(namespaces, 16, func(i int) error {
		return errors.Join(b.send(http.MethodPost, "/api/v1/namespaces", bed.Map{"metadata": bed.Map{"name": area(i)}}),
			b.send(http.MethodPost, bed.ConfigMaps(area(i)), object(objectName(0))), b.bindTenant(user, area(i)))
	})
	b.parallel(bindings, 16, func(i int) error {
		return b.bind(area(i), fmt.Sprint("other-", i), "tenant", bed.Map{"kind": "User", "name": fmt.Sprint("other-", i)})
	})
	link := relay.StartHTTP(b.t, b.cluster.Endpoint, relay.HTTPOptions{})
	link.Use(delayed(distance))
	proxy, all := b.start(watchproxy, link.Endpoint), bed.Query(bed.ConfigMaps(""), anyVersion)
	// Another tenant has come first, so the proxy has the ConfigMaps and the bindings.
	first := bed.NewClient(b.t, proxy.View("mine"), b.cluster.NewUser())
	bed.Eventually(b.t, func() error { return first.Probe(all) })
	ctx, stop := context.WithCancel(b.t.Context())
	var churning sync.WaitGroup
	defer churning.Wait()
	defer stop()
	churning.Go(func() {
		for i := 0; bed.Sleep(ctx, churnPause); i++ {
			if err := b.bind(area(i), fmt.Sprint("churn-", i), "other", bed.Map{"kind": "Group", "name": "system:authenticated"}); err != nil {
				b.t.Errorf("%v", err)
			}
		}
	})

	mine, start := bed.NewClient(b.t, proxy.View("mine"), user), time.Now()
	if got := len(mine.List(all).Items); got != namespaces {
		b.t.Fatalf("the tenant has listed %d objects", got)
	}
	work := fmt.Sprintf("a tenant of %d namespaces, %s away, among %s RoleBindings of which 5 change each second: its first list",
		namespaces, distance, commas(bindings))
	list := proxyLine(work, seconds, time.Since(start).Seconds())
	list.require("under 1 s", list.ours() < 1)

	s := b.newSwarm()
	bytesOfWatch := func(client *bed.Client) float64 {
		s.add(client, bed.ConfigMaps(""), anyVersion)
		s.awaitWatching()
		before := b.memory(proxy).heap
		for range watches {
			s.add(client, bed.ConfigMaps(""), anyVersion)
		}
		s.awaitWatching()
		return (b.memory(proxy).heap - before) / watches
	}
	plain := bytesOfWatch(b.client(proxy))
	heap := proxyLine(sub+"live heap for each further watch, to a plain one's", factor, bytesOfWatch(mine)/plain)
	heap.require("1×, with a fifth more for noise", heap.ours() <= 1.2)
	bed.Sleep(b.t.Context(), b.span(30*time.Second))
	bed.Check(b.t, b.update(target{area(0), objectName(0)}))
	s.await("changes have arrived", &s.changes, s.size)
	lost := proxyLine(sub+"watches that were ended", number, float64(s.opened.Load()-s.size))
	lost.require("0", lost.ours() == 0)
	return []line{list, heap, lost}
}

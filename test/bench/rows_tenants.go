package main

import (
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchproxy/watchproxy/test/bed"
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

func (b *bench) newTenants(count int) []tenant {
	b.admin.Create(bed.Collection(rbacVersion, "clusterroles", ""),
		bed.Map{"metadata": bed.Map{"name": "tenant"}, "rules": []bed.Rule{bed.Read("configmaps")}})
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
	return b.send(http.MethodPost, bed.Collection(rbacVersion, "rolebindings", namespace), bed.Map{
		"metadata": bed.Map{"name": "tenant"},
		"roleRef":  bed.Map{"kind": "ClusterRole", "name": "tenant"},
		"subjects": []bed.Map{{"kind": "User", "name": user.Name}},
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
	// A binding takes a review to list and one to watch. The rest is for each tenant's questions about the whole
	// cluster, its name, and the checks of its token while the row lasts.
	limit := 4 * bindings
	reviews := newLine(sub+"reviews", number, results, func(r tenancy) float64 { return r.reviews })
	reviews.require("at most 4 for each binding", reviews.ours() <= float64(limit))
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
	return []line{
		watches, reviews,
		newLine(sub+"other requests", number, results, func(r tenancy) float64 { return r.requests - r.reviews }),
		newLine(sub+"API server CPU", seconds, results, func(r tenancy) float64 { return r.cpu }),
		cold, median, slowest, expiry,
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

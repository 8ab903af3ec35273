package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	// habitsAtOnce careless users share a round, which lasts for roundTime once they have all sent their requests.
	habitsAtOnce = 4
	roundTime    = 6 * time.Second

	viewName = "some"
	// inView and inFleet are the secrets, in lists that the proxy must hold whole.
	inView  = "/views/" + viewName + "/api/v1/secrets"
	inFleet = "/k8s/clusters/*/api/v1/secrets"
)

// scene is what the consumers of the case "careless" read. Busy and secrets change, and the others don't.
type scene struct {
	pressure
	proxy                              *pod
	large, small, busy, secrets, quiet string
	lease                              string
}

// careless has users with every bad habit, in an order that the seed decides, beside one polite user.
func (p pressure) careless(limit int) {
	namespace := p.direct.NewNamespace()
	s := scene{
		pressure: p, large: bed.ConfigMaps(p.direct.NewNamespace()), small: bed.ConfigMaps(p.direct.NewNamespace()),
		quiet: bed.ConfigMaps(p.direct.NewNamespace()), busy: bed.ConfigMaps(namespace),
		secrets: bed.Collection("v1", "secrets", namespace), lease: bed.Collection("coordination.k8s.io/v1", "leases", namespace),
	}
	p.fill(s.large, 40, configMap(limit<<10)) // an eighth of the cache
	p.fill(s.small, 10, configMap(10<<10))
	p.fill(s.busy, 2, configMap(100))
	p.fill(s.secrets, 4, secret(400<<10))
	p.direct.Create(s.lease, bed.Map{"metadata": bed.Map{"name": "leader"}})
	users := make([]bed.User, len(habits)+1)
	for i := range users {
		users[i] = p.cluster.NewUser()
	}
	polite := users[len(habits)]
	p.direct.GrantAll(users, "", bed.Read("configmaps"), bed.Read("secrets"), bed.Allow("leases.coordination.k8s.io", "patch"))
	p.direct.Grant(polite, namespace, bed.Allow("configmaps", "patch"))

	p.direct.Grant(bed.Reader, "", bed.Allow("users", "impersonate"), bed.Allow("groups", "impersonate")) // for the fleet
	config := bed.WriteFile(p.t, "config.yaml", fmt.Appendf(nil, "views: {%s: {namespaces: [%s]}}", viewName, namespace))

	p.inPod(limit, func(p pressure, proxy *pod) {
		s.pressure, s.proxy = p, proxy
		witness := s.newWitness(polite)
		order := rand.New(rand.NewPCG(p.seed, uint64(limit))).Perm(len(habits))
		for round := range slices.Chunk(order, habitsAtOnce) {
			passed := bed.Scope(p.t, func(t bed.T) {
				s.t = t
				s.round(round, users, witness)
			})
			if !passed {
				p.t.Fatalf("a round failed")
			}
		}
	}, "--max-watches-per-identity=100000", "--log-cached-reads=false", "--write-loop=off",
		"--config", config, "--connect-listen=127.0.0.1:0", "--connect-others")
}

func (s scene) fleetToken(user bed.User) bed.User {
	return s.proxy.Issue("--fleet", "--context=test", "--as", user.Name)
}

func secret(size int) func(name string) bed.Map {
	return func(name string) bed.Map {
		return bed.Map{"metadata": bed.Map{"name": name}, "data": bed.Map{"value": filler(size)}}
	}
}

func (s scene) round(chosen []int, users []bed.User, w *witness) {
	ctx, leave := context.WithCancel(s.t.Context())
	defer leave()
	var names []string
	var begun sync.WaitGroup
	offenders := make([]*offender, len(chosen))
	for i, h := range chosen {
		names, offenders[i] = append(names, habits[h].name), s.newOffender(ctx, users[h])
		begun.Go(func() { habits[h].run(offenders[i]) })
	}
	over, end := context.WithCancel(ctx)
	go func() {
		begun.Wait()
		bed.Sleep(ctx, roundTime)
		end()
	}()
	slowest := w.work(over, s.t)
	live := s.proxy.live()
	leave()
	for i, o := range offenders {
		o.pending.Wait()
		fmt.Printf("  %-44s %s\n", names[i], o.summary())
		if o.sent.Load() == 0 || o.unexpected.Load() != nil {
			s.t.Errorf("%s: %d requests were sent, with the unexpected answer %v", names[i], o.sent.Load(), o.unexpected.Load())
		}
	}
	s.proxy.expectWithinLimit(fmt.Sprintf("a polite user got every event and list (the slowest in %.1f s; %.0f MiB live)",
		slowest.Seconds(), live))
}

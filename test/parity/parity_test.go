// Package parity_test runs the same consumers straight at an API server and through the proxy, side by side.
//
// Nothing is broken on the way. There are only idle periods, compactions and changes to RBAC, with the timers
// scaled down. A watch that ends, an error or a missing event on the proxy's side alone fails the test.
package parity_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
)

var (
	rounds = flag.Int("rounds", 1, "how many times new consumers join, and all go through writes and an idle period")
	seed   = flag.Uint64("seed", 1, "what the writes are made from")
)

// A round's idle period outlasts each of these timers, and several compactions.
const idlePeriod = 12 * time.Second

var proxyFlags = []string{
	"--silence-timeout=10s", "--max-staleness=10s", "--authorization-ttl=4s", "--drift-check-interval=5s",
	"--stream-idle-timeout=3s", "--history-age=3s", "--not-found-timeout=3s", "--max-backoff=500ms", "--merge-selectors=3",
}

// A round adds this many watches to those of the rounds before. The first adds one of each kind.
const joiners = 8

type run struct {
	t         *testing.T
	rand      *rand.Rand
	cluster   *bed.Cluster
	proxy     *bed.Proxy
	admin     *bed.Client
	namespace string
	kinds     []*kind
	users     []*user
	watches   []*twinWatch
}

func TestTheProxyIsNeverWorseThanADirectConnection(t *testing.T) {
	cluster := bed.StartCluster(t, "--etcd-compaction-interval=3s")
	r := &run{
		t: t, rand: rand.New(rand.NewPCG(*seed, 0)), cluster: cluster, admin: cluster.Client(bed.Admin),
		proxy: bed.StartProxy(t, cluster.Endpoint, proxyFlags...),
	}
	r.namespace = r.admin.NewNamespace()
	r.kinds = newKinds(r.admin, r.namespace)
	r.users = r.newUsers()
	r.write()
	commands := r.startCommands()

	for round := range *rounds {
		r.join(round)
		// Odd rounds give the new watches no event before they idle, and even ones give some kinds none.
		if round%2 == 0 {
			r.writeTo(r.kinds[:2])
		}
		r.idle()
		r.write()
		mark := r.mark()
		for _, w := range r.watches {
			w.compareUntil(t, mark)
		}
		for _, c := range commands {
			c.compareUntil(t, mark)
		}
		if t.Failed() {
			t.Fatalf("round %d of seed %d", round, *seed)
		}
	}
	r.expectMostWereCompared()
}

// join opens watches while nothing is written to their collections, so that both sides begin with the same state.
func (r *run) join(round int) {
	asks := r.everyAsk()
	if round > 0 {
		r.rand.Shuffle(len(asks), func(i, j int) { asks[i], asks[j] = asks[j], asks[i] })
		asks = asks[:joiners]
	}
	for _, a := range asks {
		r.writeElsewhere() // so that each list has a version of its own
		r.watches = append(r.watches, r.open(a))
	}
}

// idle writes nothing that is watched. Meanwhile consumers list, RBAC changes, and etcd is compacted.
func (r *run) idle() {
	events := r.kinds[len(r.kinds)-1].path
	compacted := bed.Query(events, "resourceVersionMatch=Exact&resourceVersion="+r.admin.List(events).Metadata.ResourceVersion)
	for end := time.Now().Add(idlePeriod); time.Now().Before(end); bed.Sleep(r.t.Context(), 300*time.Millisecond) {
		r.churnRBAC()
		r.compareRead()
	}
	bed.WaitFor(r.t, "a list from before the idle period", http.StatusGone, func() int {
		r.writeElsewhere()
		return r.admin.Do(http.MethodGet, compacted, nil).Code
	})
}

func (r *run) writeElsewhere() {
	r.admin.Patch("/api/v1/namespaces/"+r.namespace, bed.Map{
		"metadata": bed.Map{"annotations": bed.Map{"written": bed.UniqueName("at")}},
	})
}

// churnRBAC gives a user its rights anew, and only then takes away those that it had.
func (r *run) churnRBAC() {
	u := pick(r.rand, r.users)
	if len(u.rules) == 0 {
		r.admin.Revoke(r.admin.GrantGroup("others", "", bed.Read("configmaps")))
		return
	}
	old := u.binding
	u.grant(r.admin, pick(r.rand, []string{r.namespace, ""}))
	r.admin.Revoke(old)
	r.admin.Delete(old.RolePath)
}

// compareRead makes one list or get on both sides, whether the user may or not.
func (r *run) compareRead() {
	u, k := pick(r.rand, r.users), pick(r.rand, r.kinds)
	path := k.path + pick(r.rand, []string{"", "?limit=500", "?labelSelector=picked%3Dyes", "/" + pick(r.rand, names)})
	got, want := describe(r.t, u.proxied, path), describe(r.t, u.direct, path)
	if got != want {
		r.t.Errorf("%s reads %s\nthe proxy answered %s\nthe server answered %s", u.name, path, got, want)
	}
}

func describe(t *testing.T, client *bed.Client, path string) string {
	response := client.Do(http.MethodGet, path, nil)
	if response.Code != http.StatusOK {
		return fmt.Sprint(response.Code)
	}
	var list bed.List
	response.Decode(t, &list)
	if list.Items == nil {
		return "the object at " + list.Metadata.ResourceVersion
	}
	return fmt.Sprint(list.Items)
}

// expectMostWereCompared keeps the test from passing because the direct watches ended, or the proxy shared none.
func (r *run) expectMostWereCompared() {
	var open, shared int
	for _, w := range r.watches {
		if !w.directEnded {
			open++
		}
		if !w.directEnded && w.proxied.Source() == "cache" {
			shared++
		}
	}
	r.t.Logf("%d watches, of which %d lasted on the server, and %d began on a shared stream", len(r.watches), open, shared)
	if open < len(r.watches)*3/4 || shared < open/3 {
		r.t.Error("that is too few")
	}
}

func pick[T any](r *rand.Rand, choices []T) T { return choices[r.IntN(len(choices))] }

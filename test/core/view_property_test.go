package core_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

var (
	viewSeed  = flag.Uint64("view-seed", 1, "the seed of the random changes to views")
	viewSteps = flag.Int("view-steps", 40, "how many of them to make")
)

// viewWorld is two replicas behind a balancer, and informers of their views. Every scope has the namespace a.
type viewWorld struct {
	*viewFile
	random   *rand.Rand
	replicas [2]*bed.Proxy
	// Informers connect to the last relay, which passes their requests to the active replica's.
	relays [2]*relay.HTTP
	front  bed.Endpoint
	// active is the replica that new requests go to, and groups are those of the user "member".
	active    atomic.Int32
	groups    atomic.Pointer[[]string]
	informers []*viewInformer

	teams    [2]string
	bindings map[[3]string]bed.Binding
	labelled map[string]bool
	listed   map[string]bool
	edits    int
}

type viewInformer struct {
	*bed.Consumer
	name  string
	shows func(namespace string) bool
	// scope and expired are as they were after the last step.
	scope   []string
	expired int
	// isKnownTo says which replicas have served it since its scope last changed.
	isKnownTo [2]bool
}

func (w *viewWorld) balance() {
	var handlers [2]http.Handler
	for i, replica := range w.replicas {
		w.relays[i] = relay.StartHTTP(w.t, replica.Endpoint, relay.HTTPOptions{})
		w.relays[i].Use(func(next http.Handler) http.Handler {
			handlers[i] = next
			return next
		})
	}
	w.front = w.relays[1].Endpoint
	w.relays[1].Use(func(http.Handler) http.Handler {
		return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Impersonate-User") != "" {
				r.Header["Impersonate-Group"] = *w.groups.Load()
			}
			handlers[w.active.Load()].ServeHTTP(rw, r)
		})
	})
}

func (w *viewWorld) cutWatches() {
	for _, r := range w.relays {
		r.CutWatches(relay.Any)
	}
}

// editViews returns once both replicas have the file.
func (w *viewWorld) editViews() {
	w.edits++
	names := slices.DeleteFunc([]string{w.a, w.b, w.c, w.d}, func(n string) bool { return !w.listed[n] })
	w.write(fmt.Sprintf("picked: {namespace-selector: team=$team}, listed: {namespaces: [%s]}, edit%d: {}", strings.Join(names, ","), w.edits))
	for _, replica := range w.replicas {
		bed.Eventually(w.t, func() error { return w.client(replica.Endpoint, fmt.Sprint("edit", w.edits)).Probe("/api") })
	}
}

// step makes one change. It returns its name, and for whom that may cause a 410 although their scope is the same.
func (w *viewWorld) step() (name string, excuses func(*viewInformer) bool) {
	namespace, nobody := []string{w.b, w.c, w.d}[w.random.IntN(3)], func(*viewInformer) bool { return false }
	isStranger := func(i *viewInformer) bool { return !i.isKnownTo[w.active.Load()] }
	switch w.random.IntN(12) {
	case 0:
		w.labelled[namespace] = !w.labelled[namespace]
		w.label(namespace, w.labelled[namespace])
		return "a label", nobody
	case 1:
		w.listed[namespace] = !w.listed[namespace]
		w.editViews()
		return "an edit", nobody
	case 2:
		w.groups.Store(&[][]string{{w.teams[0]}, {w.teams[1]}, w.teams[:]}[w.random.IntN(3)])
		w.cutWatches() // as a new token does, sooner or later
		w.informers[1].isKnownTo = [2]bool{}
		return "new groups", isStranger
	case 3, 4:
		w.active.Store(1 - w.active.Load())
		w.cutWatches()
		return "a move", isStranger
	case 5:
		which := w.random.IntN(2)
		w.replicas[which].Restart()
		for _, i := range w.informers {
			i.isKnownTo[which] = false
		}
		return "a restart", isStranger
	}
	subject, resource := []string{"", w.teams[0], w.teams[1]}[w.random.IntN(3)], []string{"configmaps", "pods"}[w.random.IntN(2)]
	key := [3]string{subject, namespace, resource}
	switch binding, isBound := w.bindings[key]; {
	case isBound:
		w.admin.Revoke(binding)
		delete(w.bindings, key)
	case subject == "":
		w.bindings[key] = w.admin.Grant(w.tenant, namespace, bed.Read(resource))
	default:
		w.bindings[key] = w.admin.GrantGroup(subject, namespace, bed.Read(resource))
	}
	return fmt.Sprint("a binding ", key), nobody
}

// check waits until each informer has what the cluster shows its user directly, before and after a write everywhere.
func (w *viewWorld) check(step string, excuses func(*viewInformer) bool) {
	all := []string{w.a, w.b, w.c, w.d}
	for round := range 2 {
		lists := map[string][]bed.Object{}
		for _, namespace := range all {
			if round == 1 {
				w.admin.Patch(bed.ConfigMaps(namespace)+"/x", bed.ConfigMap("x", bed.UniqueName("value")))
			}
			lists[namespace] = w.admin.List(bed.ConfigMaps(namespace)).Items
		}
		for _, i := range w.informers {
			var want bed.List
			scope := slices.DeleteFunc(slices.Clone(all), func(namespace string) bool { return !i.shows(namespace) })
			for _, namespace := range scope {
				want.Items = append(want.Items, lists[namespace]...)
			}
			bed.Eventually(w.t, func() error {
				if err := errors.Join(i.Diff(want), i.Stats().Ended); err != nil {
					return fmt.Errorf("after %s, %s: %w", step, i.name, err)
				}
				return nil
			})
			if round == 0 {
				continue
			}
			if !slices.Equal(scope, i.scope) {
				i.isKnownTo = [2]bool{}
			} else if i.Stats().Expired > i.expired && !excuses(i) {
				w.t.Errorf("after %s, %s got 410 with the same scope", step, i.name)
			}
			i.scope, i.expired, i.isKnownTo[w.active.Load()] = scope, i.Stats().Expired, true
		}
	}
}

func TestInformersOfViewsEqualTheirDirectListsThroughRandomChanges(t *testing.T) {
	v := newViewFile(t, "")
	w := &viewWorld{
		viewFile: v, random: rand.New(rand.NewPCG(*viewSeed, 0)), teams: [2]string{bed.UniqueName("team"), bed.UniqueName("team")},
		bindings: map[[3]string]bed.Binding{{"", v.c, "configmaps"}: v.inC},
		labelled: map[string]bool{v.a: true}, listed: map[string]bool{v.a: true},
	}
	w.groups.Store(&[]string{w.teams[0]})
	w.label(w.a, true)
	member := bed.User{Name: bed.UniqueName("member")}
	w.admin.Grant(member, w.a, bed.Read("configmaps"))
	for i := range w.replicas {
		w.replicas[i] = bed.StartProxy(t, w.Endpoint, w.flags()...)
	}
	w.editViews()
	w.balance()
	inform := func(name string, client *bed.Client, shows func(string) bool) {
		w.informers = append(w.informers, &viewInformer{Consumer: client.Reflect(allConfigMaps), name: name, shows: shows})
	}
	tenant := w.Client(w.tenant)
	inform("the tenant", bed.NewClient(t, w.front.View("mine"), w.tenant), func(namespace string) bool {
		return tenant.Probe(bed.ConfigMaps(namespace)) == nil
	})
	inform("the member", w.client(w.front, "mine").As(member.Name), func(namespace string) bool {
		return w.admin.As(member.Name, *w.groups.Load()...).Probe(bed.ConfigMaps(namespace)) == nil
	})
	inform("the picked view", w.client(w.front, "picked"), func(namespace string) bool { return w.labelled[namespace] })
	inform("the listed view", w.client(w.front, "listed"), func(namespace string) bool { return w.listed[namespace] })

	w.check("the start", nil)
	for step := range *viewSteps {
		name, excuses := w.step()
		w.check(fmt.Sprintf("step %d of seed %d, %s", step, *viewSeed, name), excuses)
	}
}

package differential_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	crowdSize = 60
	// fewRequests leaves room for the first members' own streams, and for a loaded machine that spreads the crowd out.
	fewRequests = crowdSize / 2
)

// member is one of a crowd. It has a connection of its own, and an object that only its selector picks.
type member struct {
	client                  *bed.Client
	name, selected, created string
}

func (r rig) newCrowd(t *testing.T, k kind, namespace string) (crowd []member) {
	t.Helper()
	for i := range crowdSize {
		name := fmt.Sprint("member-", i)
		selector := []string{"labelSelector=tier%3D", "fieldSelector=metadata.name%3D"}[i%2] + name
		created := r.direct.Create(k.path(namespace), k.object(name, name)).ResourceVersion
		crowd = append(crowd, member{r.proxy.Client(bed.Admin), name, query(k.path(namespace), selector), created})
	}
	return crowd
}

// together has the whole crowd ask at once, on connections that are already open.
func together[V any](t *testing.T, crowd []member, ask func(member) (V, error)) []V {
	t.Helper()
	for _, m := range crowd {
		bed.Eventually(t, func() error { return m.client.Probe("/version") })
	}
	answers, errs := make([]V, len(crowd)), make([]error, len(crowd))
	var asking sync.WaitGroup
	for i, m := range crowd {
		asking.Go(func() { answers[i], errs[i] = ask(m) })
	}
	asking.Wait()
	for _, err := range errs {
		bed.Check(t, err)
	}
	return answers
}

func (r rig) expectFew(t *testing.T, what string, match relay.Match) {
	t.Helper()
	count := r.link.Count(match)
	t.Logf("%d consumers cost %d %s", crowdSize, count, what)
	if count > fewRequests {
		t.Errorf("that is more than %d", fewRequests)
	}
}

func TestACrowdWithSmallSelectionsSharesItsMostRecentLists(t *testing.T) {
	t.Parallel()
	r := start(t)
	accounts, namespace := kind{apiVersion: "v1", name: "ServiceAccount", resource: "serviceaccounts"}, r.direct.NewNamespace()
	crowd := r.newCrowd(t, accounts, namespace)

	for _, cache := range []string{"cold", "warm"} {
		last := r.direct.Patch(accounts.path(namespace)+"/"+crowd[0].name, accounts.object(crowd[0].name, crowd[0].name))
		r.direct.NewNamespace() // the cluster's version moves on, and the resource's doesn't
		r.link.Forget()
		answers := together(t, crowd, func(m member) (*bed.Response, error) {
			return m.client.Try(http.MethodGet, m.selected, nil)
		})
		for i, answer := range answers {
			var list bed.List
			answer.Decode(t, &list)
			bed.Check(t, bed.NewState(list).Diff(r.direct.List(crowd[i].selected)))
			if number(t, list.Metadata.ResourceVersion) < number(t, last.ResourceVersion) {
				t.Errorf("a list at %s is older than the write at %s", list.Metadata.ResourceVersion, last.ResourceVersion)
			}
		}
		if !oldServer { // whose bookmarks prove nothing
			r.expectFew(t, "upstream lists with a "+cache+" cache", relay.Lists(accounts.resource))
		}
	}
}

func TestAfterARestartACrowdResumesOnAFewWatchesAndGetsNo410(t *testing.T) {
	t.Parallel()
	r := start(t)
	namespace := r.direct.NewNamespace()
	for _, k := range []kind{
		{apiVersion: "coordination.k8s.io/v1", name: "Lease", resource: "leases"},
		{apiVersion: "v1", name: "Event", resource: "events", body: bed.Map{"involvedObject": bed.Map{"namespace": namespace}}},
	} {
		crowd := r.newCrowd(t, k, namespace)
		r.proxy.Kill()
		var missed []string
		for _, m := range crowd {
			missed = append(missed, r.direct.Patch(k.path(namespace)+"/"+m.name, k.object(m.name, m.name)).ResourceVersion)
		}
		r.link.Forget()
		r.proxy.Start()

		watches := together(t, crowd, func(m member) (*bed.Watch, error) {
			return m.client.TryWatch(query(m.selected, "resourceVersion="+m.created))
		})
		for i, w := range watches {
			expectEqual(t, "the missed change", w.Expect(bed.Modified, crowd[i].name).Object.ResourceVersion, missed[i])
		}
		r.direct.Delete(k.path(namespace))
		for i, w := range watches {
			w.Expect(bed.Deleted, crowd[i].name)
		}
		r.expectFew(t, "upstream watches of "+k.resource, relay.Watches(k.resource))
		for _, w := range watches {
			w.Close()
		}
	}
}

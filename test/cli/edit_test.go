package cli

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// served is the part of a cluster's status that an edit changes.
type served struct {
	RBACFollowed bool
	Streams      []struct{ Resource string }
	Consumers    []struct{ Resource, Source, Reason string }
}

func servedBy(proxy *bed.Proxy) served {
	var status struct{ Clusters []served }
	proxy.Status(&status)
	return status.Clusters[0]
}

func (s served) String() string {
	var facts []string
	for _, stream := range s.Streams {
		facts = append(facts, "a stream of "+stream.Resource)
	}
	for _, consumer := range s.Consumers {
		facts = append(facts, consumer.Resource+" "+consumer.Reason)
	}
	slices.Sort(facts)
	return fmt.Sprintf("%q", facts)
}

func TestOpenWatchesOutlastEditsAndComeUnderTheNewSettings(t *testing.T) {
	f := newFixture(t)
	link := relay.StartHTTP(t, f.Endpoint, relay.HTTPOptions{})
	config := bed.WriteFile(t, "config.yaml", []byte("write-loop: brake"))
	proxy := bed.StartProxy(t, link.Endpoint, quickReload, "--config", config)
	client, secrets := proxy.Client(bed.Admin), bed.Collection("v1", "secrets", f.namespace)
	shared, own := f.watch(client), client.Watch(secrets)
	forwarded := client.Watch(f.path + "?unknown=parameter")
	forwarded.Expect(bed.Added, "first")
	allDeliver := func() {
		name := bed.UniqueName("later")
		f.direct.Create(f.path, bed.ConfigMap(name, "1"))
		f.direct.Create(secrets, bed.Map{"metadata": bed.Map{"name": name}})
		for _, watch := range []*bed.Watch{shared, own, forwarded} {
			watch.Expect(bed.Added, name)
		}
	}

	replace(t, config, []byte("write-loop: brake\nwrite-loop-object-limit: 1\nserver-version: v1.2.3"))
	waitBody(t, client, "/version", "v1.2.3")
	bed.WaitFor(t, "the status of a write", http.StatusTooManyRequests, func() int {
		return client.Do(http.MethodPut, "/api/v1/namespaces/"+f.namespace, bed.Map{"metadata": bed.Map{"name": f.namespace}}).Code
	})
	allDeliver()
	if lists := link.Count(relay.FullLists("configmaps")); lists != 1 {
		t.Errorf("an edit that doesn't concern the cache made %d lists in all", lists)
	}

	for _, edit := range []struct{ config, want string }{
		{"no-cache: [configmaps]\ncache-secrets: true", `["a stream of secrets" "configmaps no-cache" "configmaps unknown-parameter" "secrets shared"]`},
		{"mode: forward", `["configmaps forward-mode" "configmaps unknown-parameter" "secrets forward-mode"]`},
		{"authorization-ttl: 30s", `["a stream of configmaps" "configmaps shared" "configmaps unknown-parameter" "secrets no-cache"]`},
	} {
		replace(t, config, []byte(edit.config))
		bed.WaitFor(t, "what is served after "+edit.config, edit.want, func() string {
			allDeliver()
			return servedBy(proxy).String()
		})
	}
}

func TestAFirstCredentialSharesOpenWatchesAndRevokesThemQuickly(t *testing.T) {
	f := newFixture(t)
	kubeconfig := bed.Kubeconfig(t, f.context("test", bed.Anonymous))
	proxy := bed.StartProxyWith(t, bed.ProxyOptions{Kubeconfig: kubeconfig, Args: []string{quickReload, "--share-at-once"}})
	user := f.NewUser()
	binding := f.direct.Grant(user, f.namespace, bed.Read("configmaps"))
	watch := f.watch(proxy.Client(user))

	replace(t, kubeconfig, bed.KubeconfigBytes(t, f.context("test", bed.Reader)))
	bed.WaitFor(t, "what is served", `["a stream of configmaps" "configmaps shared"] true`, func() string {
		f.stillDelivers(watch)
		now := servedBy(proxy)
		return fmt.Sprint(now, " ", now.RBACFollowed)
	})

	// Without following RBAC, the proxy would take most of --authorization-ttl.
	f.direct.Revoke(binding)
	if event, err := watch.Poll(bed.Patience / 3); err != nil || event.Code() != http.StatusForbidden {
		t.Errorf("the watch went on with %v, %v", event, err)
	}
}

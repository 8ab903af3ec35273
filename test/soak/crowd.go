package main

import (
	"errors"
	"fmt"

	"github.com/watchproxy/watchproxy/test/bed"
)

// consumer is what a checkpoint needs of any sort.
type consumer interface {
	Diff(bed.List) error
	Stats() bed.ConsumerStats
}

type member struct {
	sort, path string
	consumer
	// replace is set for one that never reconnects.
	replace func() consumer
}

type crowd struct {
	t       bed.T
	members []*member
	// replaced counts those that never reconnect, and were told to list again.
	replaced int
}

// gather starts ten sorts of consumer for each kind.
func gather(t bed.T, cluster *bed.Cluster, proxy *bed.Proxy, kinds []kind) *crowd {
	c, direct, user := &crowd{t: t}, cluster.Client(bed.Admin), cluster.NewUser()
	direct.Grant(user, "", bed.Read("configmaps"), bed.Read("secrets"), bed.Read("*.soak.example.com"))
	const picked = "?labelSelector=picked%3Dtrue"
	for i, k := range kinds {
		client, all, one := proxy.Client(user), k.path(""), k.path(namespaces[i%len(namespaces)])
		inform := func(sort string, client *bed.Client, path string) {
			c.members = append(c.members, &member{sort: sort, path: path, consumer: client.Reflect(path)})
		}
		inform("informer", client, all)
		inform("informer of a namespace", client, one)
		inform("informer with a selector", client, all+picked)
		inform("informer of a name", client, one+"?fieldSelector=metadata.name%3D"+objectName(0))
		inform("informer over HTTP/1.1", client.Over(bed.HTTP1), all)
		inform("impersonating informer", proxy.Client(bed.Admin).As(user.Name), one+picked)
		inform("informer that resumes often", client, all+picked+"&timeoutSeconds=3")
		c.members = append(c.members, &member{sort: "streaming list", path: all, consumer: startStreamer(t, client, all)})
		for _, path := range []string{all, one + picked} {
			consume := func() consumer { return client.Consume(path) }
			c.members = append(c.members, &member{sort: "consumer that never reconnects", path: path, consumer: consume(), replace: consume})
		}
	}
	return c
}

// waitConverged waits until each consumer has an open watch, and holds what a direct list gives.
func (c *crowd) waitConverged(direct *bed.Client) {
	lists := map[string]bed.List{}
	for _, m := range c.members {
		if _, listed := lists[m.path]; !listed {
			// After a restart, a resource's first requests may get 429.
			bed.Eventually(c.t, func() error { return direct.Probe(m.path) })
			lists[m.path] = direct.List(m.path)
		}
	}
	for _, m := range c.members {
		if m.replace == nil {
			c.await(m, lists[m.path])
		}
	}
	// These come last, so that the proxy is back in contact if one has to be replaced.
	for _, m := range c.members {
		if m.replace != nil {
			c.await(m, lists[m.path])
		}
	}
}

func (c *crowd) await(m *member, list bed.List) {
	bed.Eventually(c.t, func() error {
		if m.replace != nil && m.Stats().Expired > 0 {
			m.consumer = m.replace()
			c.replaced++
		}
		if err := errors.Join(m.Diff(list), m.Stats().Ended); err != nil {
			return fmt.Errorf("the %s at %s: %w", m.sort, m.path, err)
		}
		return nil
	})
}

// expiries counts the times that a consumer was told to list again.
func (c *crowd) expiries() int {
	count := c.replaced
	for _, m := range c.members {
		count += m.Stats().Expired
	}
	return count
}

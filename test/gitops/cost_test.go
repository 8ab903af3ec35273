package gitops

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

const (
	// deployed is how many ConfigMaps each controller keeps, and bystanders how many the cluster has besides.
	deployed, bystanders = 20, 1000
	// rounds are measured, after one that is not.
	rounds = 3
	// settleTime without a request ends a round.
	settleTime = time.Second
	quietTime  = 10 * time.Second
)

// cost is what a cluster gets. bytes are those of its answers' bodies.
type cost struct{ requests, bytes, cpuMillis int64 }

func (c cost) String() string {
	return fmt.Sprintf("%d requests, %d KiB, %d ms", c.requests, c.bytes>>10, c.cpuMillis)
}

// meter stands in front of a cluster. Controllers and proxy both reach the cluster through it.
type meter struct {
	*relay.HTTP
	t       *testing.T
	cluster *bed.Cluster
}

func (m meter) read() cost {
	cpu, err := bed.CPUTime(m.cluster.Pid())
	bed.Check(m.t, err)
	return cost{int64(m.Count(relay.Any)), m.Bytes(relay.Any), cpu.Milliseconds()}
}

// measure returns the median of each figure.
func (m meter) measure(work func()) cost {
	var requests, bytes, cpu []int64
	for range 1 + rounds {
		m.Forget()
		before, began := m.read(), time.Now()
		work()
		for seen := -1; seen != m.Count(relay.Any); bed.Sleep(m.t.Context(), settleTime) {
			seen = m.Count(relay.Any)
		}
		after := m.read()
		requests, bytes = append(requests, after.requests-before.requests), append(bytes, after.bytes-before.bytes)
		cpu = append(cpu, after.cpuMillis-before.cpuMillis)
		m.t.Logf("in %s: %s", time.Since(began).Round(time.Second), m.describe(began))
	}
	median := func(all []int64) int64 { return slices.Sorted(slices.Values(all[1:]))[rounds/2] }
	return cost{median(requests), median(bytes), median(cpu)}
}

// describe counts the requests since a moment by their verbs, to show where a difference comes from.
func (m meter) describe(since time.Time) string {
	counts := map[string]int{}
	for _, r := range m.Requests(func(r relay.Request) bool { return r.Time.After(since) }) {
		switch {
		case r.Verb == "list" || r.Verb == "watch":
			counts[r.Verb]++
		case r.Resource != "":
			counts[r.Verb+" "+r.Resource]++
		default:
			root, _, _ := strings.Cut(strings.TrimPrefix(r.Path, "/"), "/")
			counts[r.Verb+" /"+root]++
		}
	}
	return strings.TrimPrefix(fmt.Sprint(counts), "map")
}

// workload is a row of the table, with a cost for each way to the cluster.
type workload struct {
	name  string
	work  func()
	costs []cost
}

func payload() string {
	var text strings.Builder
	for text.Len() < 2<<10 {
		text.WriteString(bed.UniqueName("word") + " ")
	}
	return text.String()
}

func TestWhatTheClusterGets(t *testing.T) {
	h, prod := startHub(t), bed.StartCluster(t)
	m := meter{relay.StartHTTP(t, prod.Endpoint, relay.HTTPOptions{}), t, prod}
	endpoint := bed.Endpoint{URL: proxiable(m.URL), CA: m.CA, ServerName: "localhost"}
	direct := prod.Client(bed.Admin)
	direct.CreateNamespace(argoTarget)
	for i := range bystanders {
		direct.Create(bed.ConfigMaps("default"), bed.ConfigMap(fmt.Sprint("bystander-", i), payload()))
	}
	argo, flux := startArgoCD(h), startFlux(h)
	push := func(folder string) string {
		return h.commit(map[string][]bed.Map{folder + "/prod": configMaps("prod", deployed, payload())})
	}
	flux.addSecret("prod", endpoint, bed.Admin)
	commits := map[*fluxController]string{}
	for _, c := range flux.controllers {
		direct.CreateNamespace(c.namespace)
		c.addCluster("prod", bed.Map{})
		commits[c] = push(c.namespace)
		c.publish(commits[c])
	}
	push(argoTarget)
	argo.addCluster("prod", endpoint, bed.Admin)

	restart := &workload{name: "Argo CD's application controller restarts", work: func() {
		argo.controller.Kill()
		argo.startController()
		argo.sync("prod", h.head())
	}}
	var proxy *sidecar
	workloads := []*workload{
		{name: "Argo CD's application controller starts, behind a proxy that has just started", work: func() {
			argo.controller.Kill()
			if proxy != nil {
				proxy.Restart()
			}
			restart.work()
		}},
		restart,
		{name: "Argo CD syncs a commit", work: func() { argo.sync("prod", push(argoTarget)) }},
	}
	for _, c := range flux.controllers {
		workloads = append(workloads,
			&workload{name: fmt.Sprint(c.tool, " reconciles, with no change"), work: func() { c.sync("prod", commits[c]) }},
			&workload{name: fmt.Sprint(c.tool, " applies a commit"), work: func() {
				commits[c] = push(c.namespace)
				c.publish(commits[c])
				c.await("prod", commits[c], "")
			}})
	}
	unchanged := workloads[3]
	workloads = append(workloads, &workload{
		name: fmt.Sprint("nothing happens for ", quietTime), work: func() { bed.Sleep(t.Context(), quietTime-settleTime) },
	})
	measureAll := func() {
		argo.sync("prod", h.head())
		for c, commit := range commits {
			c.sync("prod", commit)
		}
		for _, w := range workloads {
			w.costs = append(w.costs, m.measure(w.work))
			t.Logf("%s: %s", w.name, w.costs[len(w.costs)-1])
		}
	}

	measureAll()
	h.move("argocd", "attach")
	h.move("flux", "attach")
	for _, args := range [][]string{nil, {"--session-reads=*"}} {
		proxy = h.startSidecar(argoNamespace, args...)
		argo.restartController(proxy.env)
		for _, c := range flux.controllers {
			c.restart(h.startSidecar(fluxNamespace, args...).env)
		}
		measureAll()
	}

	table := "| work | direct | with a sidecar | with `--session-reads` |\n|---|--:|--:|--:|\n"
	for _, w := range workloads {
		table += fmt.Sprintf("| %s | %s | %s | %s |\n", w.name, w.costs[0], w.costs[1], w.costs[2])
	}
	t.Log("\n" + table)
	if restart.costs[1].bytes >= restart.costs[0].bytes {
		t.Error("through the proxy, a restart of Argo CD reads no less from the cluster")
	}
	if unchanged.costs[2].requests >= unchanged.costs[0].requests {
		t.Error("with --session-reads, Flux sends the cluster no fewer requests")
	}
}

func TestASyncOpensAboutAsManyConnectionsAsItDoesDirectly(t *testing.T) {
	const objects, few = 100, 3
	h := startHub(t)
	h.admin.CreateNamespace(argoTarget)
	toCluster, argo := relay.StartTCP(t, h.Endpoint), startArgoCD(h)
	push := func() string {
		return h.commit(map[string][]bed.Map{argoTarget + "/prod": configMaps("prod", objects, bed.UniqueName("value"))})
	}
	push()
	argo.addCluster("prod", bed.Endpoint{URL: proxiable(toCluster.URL), CA: h.CA, ServerName: "localhost"}, bed.Admin)
	count := func(links ...*relay.TCP) []int {
		argo.sync("prod", push())
		opened := make([]int, len(links))
		for i, link := range links {
			_, opened[i] = link.Connections()
		}
		argo.sync("prod", push())
		for i, link := range links {
			_, after := link.Connections()
			opened[i] = after - opened[i]
		}
		return opened
	}
	direct := count(toCluster)[0]

	h.move("argocd", "attach")
	proxy := h.startSidecar(argoNamespace)
	toProxy := relay.StartTCP(t, bed.Endpoint{URL: proxy.ConnectURL})
	argo.restartController([]string{"HTTPS_PROXY=http://" + toProxy.Address()})
	opened := count(toProxy, toCluster)
	t.Logf("a sync of %d objects opens %d connections directly; with a sidecar %d to that, and %d to the cluster",
		objects, direct, opened[0], opened[1])
	if slices.Max(opened) > direct+few || proxy.requests("prod") < objects {
		t.Errorf("too many connections, or the sidecar served only %v requests", proxy.requests("prod"))
	}
}

package main

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

const (
	podsPerNode  = 5
	serviceCount = 200
)

// estate is the Nodes, pods and Services of a cluster.
type estate struct {
	*bench
	nodes, services int
}

func nodeName(i int) string { return fmt.Sprintf("node-%05d", i) }

func (b *bench) newEstate(nodes int) estate {
	e := estate{b, nodes, b.count(serviceCount)}
	named := func(name string, spec bed.Map) bed.Map {
		return bed.Map{"metadata": bed.Map{"name": name, "labels": bed.Map{"app": "bench"}}, "spec": spec}
	}
	b.parallel(nodes, 16, func(i int) error { return b.send(http.MethodPost, "/api/v1/nodes", named(nodeName(i), nil)) })
	b.parallel(nodes*podsPerNode, 16, func(i int) error {
		container := bed.Map{"name": "main", "image": "registry.example.com/team/app:1.2.3", "args": []string{"--serve"}}
		spec := bed.Map{"nodeName": nodeName(i % nodes), "containers": []bed.Map{container}}
		return b.send(http.MethodPost, bed.Collection("v1", "pods", "default"), named(objectName(i), spec))
	})
	b.parallel(e.services, 1, func(i int) error {
		spec := bed.Map{"ports": []bed.Map{{"port": 80}}}
		return b.send(http.MethodPost, bed.Collection("v1", "services", "default"), named(objectName(i), spec))
	})
	return e
}

// change writes each Service once, and one pod of each node.
func (e estate) change() {
	patch := bed.Map{"metadata": bed.Map{"annotations": bed.Map{"changed": bed.UniqueName("by")}}}
	for resource, count := range map[string]int{"services": e.services, "pods": e.nodes} {
		e.parallel(count, 4, func(i int) error {
			return e.send(http.MethodPatch, bed.Collection("v1", resource, "default")+"/"+objectName(i), patch)
		})
	}
}

// costOfChange is the API server's CPU for change, with nobody watching.
func (e estate) costOfChange() float64 {
	e.change() // the first patch of a kind costs more
	return e.loadOfChange(func() {}).cpu
}

// loadOfChange begins with no garbage. Whether a collection falls into it would otherwise outweigh all that a proxy adds.
func (e estate) loadOfChange(awaitArrival func()) load {
	e.admin.Get(collectGarbage)
	return e.loadOf(func() {
		e.change()
		awaitArrival()
	})
}

// leastFor is the API server's CPU for the least that any proxy must ask for these agents: whom each token
// stands for, all on one connection, and one list and watch of each collection. It checks no right.
func (e estate) leastFor(users []bed.User) (cpu float64) {
	e.part(func(b *bench) {
		e.bench = b
		b.admin.Get(collectGarbage)
		s, client := b.newSwarm(), bed.NewClient(b.t, b.cluster.Endpoint, users[0])
		cpu = b.loadOf(func() {
			for _, resource := range []string{"pods", "nodes", "services"} {
				s.add(client, "/api/v1/"+resource, anyVersion)
			}
			s.awaitWatching()
			b.parallel(len(users), 16, func(i int) error {
				response, err := client.With("Authorization", "Bearer "+users[i].Token).Try(http.MethodPost,
					"/apis/authentication.k8s.io/v1/selfsubjectreviews", bed.Map{})
				if err != nil {
					return err
				}
				return response.Err()
			})
		}).cpu
		cpu += e.loadOfChange(func() { s.await("changes have arrived", &s.changes, int64(e.nodes+e.services)) }).cpu
	})
	return cpu
}

// lifetime is the load of some consumers as they start, as objects change, and as their proxy restarts.
type lifetime struct{ start, change, restart load }

// lifetimeLines are in the order of the constants below.
func lifetimeLines(work string, results map[subject]lifetime, costOfChange float64) []line {
	return []line{
		newLine(work+": requests at the start", number, results, func(l lifetime) float64 { return l.start.requests }),
		newLine(sub+"reviews among them", number, results, func(l lifetime) float64 { return l.start.reviews }),
		newLine(sub+"open watches", number, results, func(l lifetime) float64 {
			return l.start.openWatches + l.change.openWatches
		}),
		proxyLine(sub+"new watches when the proxy restarts", number, results[watchproxy].restart.watches),
		newLine(sub+"API server CPU, less that of the writes", seconds, results, func(l lifetime) float64 {
			return l.start.cpu + l.change.cpu - costOfChange
		}),
	}
}

const (
	requestsLine = iota
	reviewsLine
	openWatchesLine
	restartLine
	cpuLine
)

// With few agents, one collection of the server's garbage is a large part of the CPU, so that takes several rounds.
func (b *bench) fewAgents() []line  { return b.onNewCluster().agents(b.count(200), 5) }
func (b *bench) manyAgents() []line { return b.onNewCluster().agents(b.count(2000), 1) }

// agents is a DaemonSet. Each agent has its own connection and its own token of one service account, and follows its pods, its Node and the Services.
func (b *bench) agents(count, rounds int) []line {
	e := b.newEstate(count)
	users := b.agentTokens(count)
	work := fmt.Sprintf("%s node agents over %s pods and %d Services", commas(count), commas(count*podsPerNode), e.services)
	measured := make([][]line, rounds)
	for i := range measured {
		costOfChange := e.costOfChange()
		measured[i] = lifetimeLines(work, eachRoute(b, e.agentsOf(users)), costOfChange)
		measured[i][cpuLine].values[copier] = e.leastFor(b.agentTokens(count)) - costOfChange // tokens that the server has not cached
	}
	lines := medianLines(measured)
	// One for each agent's token, and some for the first agents and for the proxy's own.
	limit := count + max(80, count/10)
	lines[requestsLine].require("at most "+commas(limit), lines[requestsLine].ours() <= float64(limit))
	lines[openWatchesLine].require("at most 30", lines[openWatchesLine].ours() <= 30)
	reopened := max(60, count/20) // which counts the watches that stand in for slow reviews
	lines[restartLine].require("at most "+commas(reopened), lines[restartLine].ours() <= float64(reopened))
	lines[cpuLine].require("10× less", lines[cpuLine].gain() >= 10)
	return lines
}

func (b *bench) agentTokens(count int) []bed.User {
	namespace := b.admin.NewNamespace()
	b.admin.GrantGroup("system:serviceaccounts:"+namespace, "", bed.Read("pods"), bed.Read("nodes"), bed.Read("services"))
	b.admin.NewServiceAccount(namespace, "agent")
	users := make([]bed.User, count)
	for i := range users {
		users[i] = b.admin.NewToken(namespace, "agent")
	}
	return users
}

func (s *swarm) addAgents(server bed.Endpoint, users []bed.User) {
	for i, user := range users {
		client := bed.NewClient(s.bench.t, server, user)
		s.add(client, "/api/v1/pods?fieldSelector=spec.nodeName%3D"+nodeName(i), anyVersion)
		s.add(client, "/api/v1/nodes?fieldSelector=metadata.name%3D"+nodeName(i), anyVersion)
		s.add(client, "/api/v1/services?fieldSelector=spec.clusterIP%21%3DNone", anyVersion)
	}
}

// agentsOf measures an agent for each user.
func (e estate) agentsOf(users []bed.User) func(*bench, route) lifetime {
	return func(b *bench, way route) (l lifetime) {
		e.bench = b
		s := b.newSwarm()
		l.start = b.loadOf(func() {
			s.addAgents(way.Endpoint, users)
			s.awaitWatching()
		})
		l.change = e.loadOfChange(func() { s.await("changes have arrived", &s.changes, int64(len(users)*(e.services+1))) })
		if way.proxy != nil {
			l.restart = b.loadOf(func() { s.reconnect(way.proxy.Restart) })
		}
		return l
	}
}

// reconnectTime outlasts the back-off of client-go's informers over a restart of the proxy.
const reconnectTime = 8 * time.Second

// controlPlane runs the real kube-controller-manager and kube-scheduler.
func (b *bench) controlPlane() []line {
	b = b.onNewCluster()
	e := b.newEstate(b.count(200))
	b.admin.Grant(b.consumer, "", bed.Allow("*.*", "*"))
	// A first run makes what the controllers want to exist, so that both measurements find the same cluster.
	b.part(func(b *bench) { b.loadOf(func() { b.startControlPlane(b.cluster.Endpoint) }) })
	costOfChange := e.costOfChange()

	results := eachRoute(b, func(b *bench, way route) (l lifetime) {
		e.bench = b
		var programs []*bed.Process
		l.start = b.loadOf(func() { programs = b.startControlPlane(way.Endpoint) })
		l.change = e.loadOfChange(func() {})
		if way.proxy != nil {
			l.restart = b.loadOf(func() {
				way.proxy.Restart()
				bed.Sleep(b.t.Context(), reconnectTime)
			})
		}
		for _, program := range programs {
			if !program.Running() {
				b.t.Fatalf("a program of the control plane has ended:\n%s", program.Log())
			}
		}
		return l
	})
	work := fmt.Sprintf("kube-controller-manager and kube-scheduler over %s pods", commas(e.nodes*podsPerNode))
	return lifetimeLines(work, results, costOfChange)
}

// startControlPlane returns once both programs have filled their informers. Neither listens on any port.
func (b *bench) startControlPlane(server bed.Endpoint) []*bed.Process {
	kubeconfig := bed.Kubeconfig(b.t, bed.KubeContext{Name: "bench", Endpoint: server, User: b.consumer})
	start := func(name string, flags ...string) *bed.Process {
		flags = append(flags, "--kubeconfig="+kubeconfig, "--secure-port=0", "--leader-elect=false",
			"--kube-api-qps=500", "--kube-api-burst=500")
		return bed.Start(b.t, exec.Command(b.besideAPIServer(name), flags...))
	}
	scheduler := start("kube-scheduler", "--v=3")
	// The Nodes have no kubelets, for which their pods would be evicted.
	manager := start("kube-controller-manager", "--controllers=*,-node-lifecycle-controller",
		"--flex-volume-plugin-dir="+b.t.TempDir(), "--v=1")
	scheduler.WaitLog("Handlers synced")
	manager.WaitLog("Proceeding to collect garbage")
	return []*bed.Process{scheduler, manager}
}

// besideAPIServer finds another program of kube-apiserver's release.
func (b *bench) besideAPIServer(name string) string {
	apiServer, err := filepath.EvalSymlinks(bed.Tool(b.t, assets.APIServer))
	bed.Check(b.t, err)
	path := filepath.Join(filepath.Dir(apiServer), name)
	if _, err := os.Stat(path); err != nil {
		b.t.Fatalf("this row needs %s beside kube-apiserver, as conda-forge's kubernetes-server has it: %v", name, err)
	}
	return path
}

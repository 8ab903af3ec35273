package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"k8s.io/streaming/pkg/httpstream"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/kubelet"
)

// node runs no containers: each port of a pod leads to an address of the test's.
type node struct {
	fixture
	// ports has an address for each POD:PORT that is open.
	ports sync.Map
}

func startNode(t *testing.T, f fixture) *node {
	n, mux := &node{fixture: f}, http.NewServeMux()
	mux.HandleFunc("/portForward/{namespace}/{pod}", func(w http.ResponseWriter, r *http.Request) {
		kubelet.WithStreams(w, r, "portforward.k8s.io", 2, func(streams map[string]httpstream.Stream) {
			if err := n.relay(r.PathValue("pod"), streams["data"]); err != nil {
				fmt.Fprint(streams["error"], err)
			}
		})
	})
	kubelet.StartNode(t, f.Cluster, f.namespace, mux)
	return n
}

func (n *node) relay(pod string, data httpstream.Stream) error {
	port := data.Headers().Get("port")
	address, isOpen := n.ports.Load(pod + ":" + port)
	if !isOpen {
		return fmt.Errorf("nothing listens on port %s", port)
	}
	conn, err := net.Dial("tcp", address.(string))
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, data)
		conn.Close()
	}()
	_, _ = io.Copy(data, conn)
	return nil
}

func (n *node) addPod(name string, spec, status bed.Map) {
	pods := bed.Collection("v1", "pods", n.namespace)
	n.direct.Create(pods, bed.Map{
		"metadata": bed.Map{"name": name, "labels": bed.Map{"name": name}}, "spec": spec.With(bed.Map{"nodeName": n.namespace}),
	})
	n.direct.Patch(pods+"/"+name+"/status", bed.Map{"status": status})
}

func TestStatusAndTopAddUpAllReplicasAndNameThoseThatDoNotAnswer(t *testing.T) {
	f := newFixture(t)
	n, user := startNode(t, f), f.reader()
	replica, sidecar := bed.StartProxy(t, f.Endpoint), bed.StartProxy(t, f.Endpoint)
	for _, proxy := range []*bed.Proxy{replica, replica, sidecar} {
		f.watch(proxy.Client(user).With("User-Agent", "agent/1"))
	}
	container := func(image string, args ...string) bed.Map {
		return bed.Map{"name": image, "image": image, "args": args}
	}
	serves, running := bed.Map{"containers": []bed.Map{container("watchproxy", "serve")}}, bed.Map{"phase": "Running"}
	n.addPod("replica", serves, running)
	n.addPod("operator", bed.Map{
		"initContainers": []bed.Map{container("watchproxy", "serve", "--admin-listen=127.0.0.1:9000").With(bed.Map{"restartPolicy": "Always"})},
		"containers":     []bed.Map{container("operator", "serve")},
	}, running)
	n.addPod("evicted", serves, bed.Map{"phase": "Failed"})
	n.addPod("helm-test", bed.Map{"containers": []bed.Map{container("watchproxy", "doctor")}}, running)
	n.ports.Store("replica:7444", strings.TrimPrefix(replica.AdminURL, "http://"))
	n.ports.Store("operator:9000", strings.TrimPrefix(sidecar.AdminURL, "http://"))

	operator, outsider := f.NewUser(), f.NewUser()
	f.direct.Grant(operator, f.namespace, bed.Allow("pods", "list"), bed.Allow("pods/portforward", "create"))
	f.direct.Grant(outsider, f.namespace, bed.Allow("pods", "list"))
	kubeconfig := bed.Kubeconfig(t, f.context("operator", operator), f.context("outsider", outsider), f.context("admin", bed.Admin))
	local := bed.WriteFile(t, "config.yaml", []byte("admin-listen: "+bed.FreeAddress(t)))
	run := func(args ...string) bed.Result {
		result := bed.Run(t, bed.Watchproxy(t, append([]string{"--kubeconfig", kubeconfig, "--config", local}, args...)...))
		result.Stdout = regexp.MustCompile(` +`).ReplaceAllString(result.Stdout, " ")
		return result
	}
	here := "--namespace=" + f.namespace

	bed.Eventually(t, func() error { // the names come a moment after the watches
		if out := run("top", here, "--total"); !strings.Contains(out.Stdout, "\ntest "+user.Name+" agent/1 3 3 ") {
			return fmt.Errorf("no row for three watches in %+v", out)
		}
		return nil
	})
	all := run("status", "all", here, "--context=admin") // whose port-forward is a WebSocket
	bed.Contains(t, all.Stdout, "2 replicas", "all is well", "Watches 3 open, ", "test ready cache 2 3 ",
		"\noperator test configmaps v1 ", "\nreplica test configmaps v1 ", user.Name+" configmaps "+f.namespace+" cache shared 3 ")
	lacks(t, all.Stdout+all.Stderr, "evicted", "helm-test", "Warning")
	bed.Contains(t, run("status", "replicas", "-A", "-l", "name=operator", "--context=admin").Stdout, f.namespace+"/operator ")

	n.addPod("deaf", serves, running)
	n.addPod("crashing", serves, running.With(bed.Map{"containerStatuses": []bed.Map{
		{"name": "watchproxy", "state": bed.Map{"waiting": bed.Map{"reason": "CrashLoopBackOff"}}},
	}}))
	partial := run("status", here)
	bed.Contains(t, fitted(t, partial.Stdout), "2 of 4 replicas", "Health replica crashing doesn't answer; replica deaf doesn't answer", "Watches 3 open")
	for _, result := range []bed.Result{partial, run("top", here)} {
		bed.Contains(t, result.Stderr, "replica deaf doesn't answer: nothing listens on port 7444", "(CrashLoopBackOff)")
	}
	var report struct {
		Clusters []struct{ Balance struct{ Watches int } }
		Replicas []struct{ Name, Error string }
	}
	bed.Check(t, json.Unmarshal([]byte(run("status", here, "-o=json").Stdout), &report))
	if len(report.Clusters) != 1 || report.Clusters[0].Balance.Watches != 3 || len(report.Replicas) != 4 || report.Replicas[1].Error == "" {
		t.Errorf("the JSON has %+v", report)
	}

	hung, err := net.Listen("tcp", "127.0.0.1:0")
	bed.Check(t, err)
	defer hung.Close()
	n.ports.Store("deaf:9001", hung.Addr().String())
	for want, args := range map[string][]string{
		"replica deaf doesn't answer: it has not answered in 1s": {here, "-l=name=deaf", "--admin-port=9001", "--request-timeout=1s"},
		`cannot create resource "pods/portforward"`:              {here, "--context=outsider"},
		"replica crashing doesn't answer":                        {here, "--cluster=of-that-replica"},
		`can't list the pods in namespace "default"`:             {"-n=default"},
		`with the labels "name=helm-test" at ` + f.URL + " runs": {here, "-l=name=helm-test"},
	} {
		if result := run(append([]string{"status"}, args...)...); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%q: want a failure with %q, got %+v", args, want, result)
		}
	}

	for want, args := range map[string][]string{
		"exclude each other": {here, "-A"}, "needs a namespace's name": {"--namespace="}, "names one proxy": {"-A", "--admin-listen", hung.Addr().String()},
		"give one --context": {"-A", "--context=admin", "--context=operator"}, "above zero": {"--request-timeout=0"},
	} {
		bed.Contains(t, run(append([]string{"top"}, args...)...).Stderr, want)
	}

	// For a proxy at an address, --namespace is a filter.
	bed.Contains(t, printStatus(t, replica, here), "cache shared 2 ")
	lacks(t, printStatus(t, replica, "-n=default"), "cache shared")
	replace(t, local, []byte("admin-listen: "+strings.TrimPrefix(replica.AdminURL, "http://")))
	// Without that flag, a proxy on this machine doesn't stand in for pods that can't be asked.
	if result := run("status", "-n=default"); result.Code != 1 || result.Stdout != "" {
		t.Errorf("want a failure, got %+v", result)
	}
}

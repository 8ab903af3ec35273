//go:build pods

package pods

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

// consumer is a container that runs the probe on Services.
type consumer struct {
	*shell
	namespace, target string
}

func (c consumer) logs() string { return "kubectl -n " + c.namespace + " logs " + c.target }

// expectEvent has a new Service reach the consumer, which must have had only the proxy's answers.
func (c consumer) expectEvent() {
	c.t.Helper()
	c.await(c.logs(), "load 200")
	name := bed.UniqueName("event")
	c.run("kubectl -n " + c.namespace + " create service externalname " + name + " --external-name=nothing.invalid")
	if log := c.await(c.logs(), "added "+name); strings.Contains(log+"\n", "source=\n") {
		c.t.Errorf("the consumer went around the proxy:\n%s", log)
	}
}

// expectUndisturbed is expectEvent for one that has loaded its objects once, and was never refused.
func (c consumer) expectUndisturbed() {
	c.t.Helper()
	c.expectEvent()
	log := c.run(c.logs())
	if strings.Count(log, "load 200") != 1 || regexp.MustCompile(`(?m)^(load|resume) [^2]|^failed|x509`).MatchString(log) {
		c.t.Errorf("the consumer has listed again, or was refused:\n%s", log)
	}
}

// startAgents follows the guide to node agents from its second step.
func startAgents(s *shell) consumer {
	s.t.Helper()
	steps := manual(s.t, "node-agents.md", "Set it up")
	if found := s.run("kubectl get clusterrole,clusterrolebinding node-agent --ignore-not-found -o name"); found != "" {
		s.t.Fatalf("the cluster already has %s, which this test would delete", found)
	}
	s.t.Cleanup(func() { s.run("kubectl delete clusterrole,clusterrolebinding node-agent --ignore-not-found") })
	s.run(steps[1], steps[2], "kubectl -n node-agent rollout status daemonset/agent")
	pod := s.run("kubectl -n node-agent get pods -o 'jsonpath={.items[0].metadata.name}'")
	return consumer{s, "node-agent", pod}
}

// allow lets a ServiceAccount read a resource in every namespace, until the test ends.
func (s *shell) allow(namespace, account, resource string) {
	s.t.Helper()
	name := bed.UniqueName("watchproxy-test")
	s.t.Cleanup(func() { s.run("kubectl delete clusterrole,clusterrolebinding --ignore-not-found " + name) })
	s.run("kubectl create clusterrole "+name+" --verb=list,watch --resource="+resource,
		fmt.Sprintf("kubectl create clusterrolebinding %[1]s --clusterrole=%[1]s --serviceaccount=%s:%s", name, namespace, account))
}

// writeCertificate makes a TLS Secret with no ca.crt in the proxy's namespace, and returns the CA.
func writeCertificate(s *shell, secret, host string) *bed.CA {
	ca := bed.NewCA(s.t)
	pair := ca.Serving(s.t, host)
	s.write("tls.crt", string(pair.Cert))
	s.write("tls.key", string(pair.Key))
	s.run("kubectl -n watchproxy create secret tls " + secret + " --cert=tls.crt --key=tls.key")
	return ca
}

// forward returns a local address that leads to a port, for as long as the test and that pod last.
func forward(t *testing.T, s *shell, command string) string {
	t.Helper()
	return strings.Fields(s.start(command + " --address=127.0.0.1").WaitLog("Forwarding from"))[2]
}

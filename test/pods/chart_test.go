//go:build pods

package pods

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	accountDir  = "/var/run/secrets/kubernetes.io/serviceaccount"
	inProxy     = "kubectl -n watchproxy "
	publishedCA = inProxy + `get configmap watchproxy-ca -o 'jsonpath={.data.ca\.crt}'`
	proxyPods   = inProxy + "get pods -l app.kubernetes.io/name=watchproxy "
)

// install is the manual's first command, with more flags.
func install(t *testing.T, flags string) string {
	command, _, _ := strings.Cut(manual(t, "deployment.md", "Install")[0], "\n")
	return command + " " + flags
}

// upgrade is the manual's, which sets two replicas, with more flags.
func upgrade(t *testing.T, flags string) string {
	return manual(t, "deployment.md", "Upgrades")[0] + " " + flags
}

// podsThatAre returns the proxy's pods that are ready, or are not, and have not been told to stop.
func podsThatAre(s *shell, ready bool) (names []string) {
	s.t.Helper()
	for line := range strings.Lines(s.run(proxyPods + "--no-headers")) {
		if fields := strings.Fields(line); (fields[1] == "1/1") == ready && fields[2] != "Terminating" && fields[2] != "Completed" {
			names = append(names, fields[0])
		}
	}
	return names
}

// stuckAfter runs an upgrade that must fail, and returns the pod at which its rollout has stopped.
func stuckAfter(s *shell, upgrade string) string {
	s.t.Helper()
	said, unready := s.fail(upgrade), podsThatAre(s, false)
	if len(unready) != 1 {
		s.t.Fatalf("the pods that are not ready are %q, and Helm said%s", unready, said)
	}
	return unready[0]
}

// awaitPods waits until the proxy has this many pods, counting those that are stopping, and all are ready.
func awaitPods(s *shell, n int) {
	s.t.Helper()
	s.await(`echo "<$(`+proxyPods+`--no-headers | awk '{printf "%s %s,", $2, $3}')>"`, "<"+strings.Repeat("1/1 Running,", n)+">")
}

func TestTheFirstCommandsWorkAsPastedAndTheKeysOutlastEverything(t *testing.T) {
	s := newShell(t, "watchproxy")
	commands := strings.Split(manual(t, "deployment.md", "Install")[0], "\n")
	s.run(commands[0])
	ca := s.run(publishedCA)
	bed.Contains(t, ca, "BEGIN CERTIFICATE")
	bed.Contains(t, s.run(commands[1]), "Succeeded", "through-the-service")
	s.run(commands[2])
	bed.Contains(t, s.run(inProxy+"exec deploy/watchproxy -- watchproxy doctor --config /etc/watchproxy/config/config.yaml"), "0 with a fault")
	first := manual(t, "deployment.md", "A first request")
	s.start(first[0]).WaitLog("Forwarding from")
	bed.Contains(t, s.run(first[1]), "kube-system")
	s.start(inProxy + "port-forward deploy/watchproxy 7444").WaitLog("Forwarding from")
	page := bed.NewClient(t, bed.Endpoint{URL: "http://localhost:7444"}, bed.Anonymous)
	version := strings.Fields(s.run("watchproxy version"))[1]
	bed.Contains(t, string(page.Get("/status").Body), `"in-cluster"`, `"version":"`+version+`"`)

	const section = "Replicas and keys"
	s.write("tokens.yaml", blocks(t, "deployment.md", section, "yaml")[0])
	s.run(upgrade(t, "-f tokens.yaml"))
	awaitPods(s, 2)
	issued, err := clientcmd.Load([]byte(s.run(manual(t, "deployment.md", section)[0])))
	bed.Check(t, err)
	if namespace := issued.Contexts["in-cluster"].Namespace; namespace != "" {
		t.Errorf("alice's kubeconfig has the namespace %q", namespace)
	}
	expectKept := func(after string) {
		t.Helper()
		if s.run(publishedCA) != ca {
			t.Errorf("after %s the CA is another", after)
		}
		for _, pod := range podsThatAre(s, true) {
			address := forward(t, s, inProxy+"port-forward "+pod+" :7443")
			replica := bed.Endpoint{URL: "https://" + address, CA: issued.Clusters["in-cluster"].CertificateAuthorityData, ServerName: "watchproxy.watchproxy.svc"}
			bed.NewClient(t, replica, bed.User{Token: issued.AuthInfos["in-cluster"].Token}).Get("/api")
		}
	}
	expectKept("an upgrade")

	// As Argo CD does it: rendered with no cluster to look at, and applied.
	s.run("helm uninstall watchproxy -n watchproxy --wait")
	awaitPods(s, 0)
	render := "helm template watchproxy deploy/chart -n watchproxy --skip-tests -f tokens.yaml --set replicas=2,image.repository=" + repository()
	t.Cleanup(func() { s.run(render + " | kubectl delete -f -") })
	s.run(render + " | kubectl apply -f -")
	awaitPods(s, 2)
	s.run(render + " | kubectl diff -f -")
	expectKept("an uninstall")
}

func TestAgentsRideOutGoodUpgradesAndBadOnesStop(t *testing.T) {
	s := newShell(t, "watchproxy", "node-agent")
	steps := manual(t, "node-agents.md", "Set it up")
	s.run(steps[0])
	agent := startAgents(s)
	agent.expectUndisturbed()
	bed.Contains(t, s.run(steps[3]), "system:serviceaccount:node-agent:agent")

	t.Log("a second cluster")
	s.write("second.yaml", `{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
		clusters: [{name: a, cluster: {server: "https://kubernetes.default.svc", certificate-authority: `+accountDir+`/ca.crt}}],
		users: [{name: a, user: {tokenFile: `+accountDir+`/token}}]}`)
	s.run(inProxy+"create secret generic second --from-file=kubeconfig=second.yaml", upgrade(t, "--set kubeconfigSecrets.second=second"))
	awaitPods(s, 2)
	agent.expectUndisturbed()
	bed.Contains(t, s.run(agent.logs()), "resume 200")
	ca := s.run(publishedCA)

	writeCertificate(s, "wrong", "other.example.com")
	sole := "--reset-values -f deploy/node-agents/values.yaml --set image.repository=" + repository()
	for flags, cause := range map[string]string{
		"--set tls.secretName=wrong":                            "other.example.com",
		"--set kubeconfigSecrets.second=secnd":                  "does not exist",
		sole + " --set 'config.endpoint={https://127.0.0.1:1}'": "refused",
	} {
		t.Log(flags)
		status := s.await(inProxy+"exec "+stuckAfter(s, upgrade(t, "--timeout=20s "+flags))+" -- watchproxy status errors", "stays unready")
		bed.Contains(t, status, cause)
		bed.Contains(t, s.fail("helm test watchproxy -n watchproxy"), "failed")
		bed.Contains(t, s.run(inProxy+"logs watchproxy-test"), "FAULT", cause)
		if len(podsThatAre(s, true)) != 2 || s.run(publishedCA) != ca {
			t.Error("an old pod has gone, or the CA is another")
		}
		agent.expectUndisturbed()
		s.run("helm rollback watchproxy 2 -n watchproxy --wait")
		awaitPods(s, 2)
	}

	t.Log("a bad value")
	s.await(inProxy+"logs "+stuckAfter(s, upgrade(t, "--timeout=10s --set config.max-staleness=1d")), `"1d"`)
	old := podsThatAre(s, true)
	s.run(inProxy + "delete pod " + old[0])
	bed.Within(t, patience, func() error {
		if ready := podsThatAre(s, true); len(ready) != 2 {
			return fmt.Errorf("the ready pods are %q", ready)
		}
		return nil
	})
	agent.expectUndisturbed()
	s.run(inProxy + "rollout undo deployment/watchproxy")
	awaitPods(s, 2)
	agent.expectUndisturbed()
}

func TestTheAgentsGuideStopsAtACertificateWithoutItsCAAndWorksWithIt(t *testing.T) {
	s := newShell(t, "watchproxy", "node-agent")
	steps := manual(t, "node-agents.md", "Set it up")
	s.run("kubectl create namespace watchproxy")
	ca := writeCertificate(s, "own", "watchproxy.watchproxy.svc")
	s.run(steps[0] + " --set tls.secretName=own")
	bed.Contains(t, s.fail(steps[1]), "Add it to the certificate's Secret as ca.crt")
	s.fail("kubectl -n node-agent get configmap watchproxy-ca")

	s.run("kubectl delete namespace node-agent",
		inProxy+`patch secret own -p '{"data": {"ca.crt": "`+base64.StdEncoding.EncodeToString(ca.Cert)+`"}}'`,
		// A change to a pod has the kubelet update its volumes now, and not in a minute.
		inProxy+"annotate pods --all test=hurry")
	s.await(publishedCA, "BEGIN CERTIFICATE")
	startAgents(s).expectUndisturbed()
}

func TestObjectsBeyondTheMemoryLimitAreServedAndKillNothing(t *testing.T) {
	const objects, size, readers = 150, 750 << 10, 2 // 146 MiB as JSON
	s := newShell(t, "watchproxy", "node-agent")
	s.run(install(t, "--set resources.limits.memory=128Mi"))
	agent := startAgents(s)
	s.allow("node-agent", "agent", "configmaps")
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	bed.Check(t, err)
	config.QPS = -1
	client, err := dynamic.NewForConfig(config)
	bed.Check(t, err)
	configMaps := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}).Namespace("node-agent")
	random, content := rand.NewChaCha8([32]byte{}), make([]byte, size)
	create := func(name string) {
		_, _ = random.Read(content)
		_, err := configMaps.Create(t.Context(), &unstructured.Unstructured{Object: map[string]any{
			"metadata": map[string]any{"name": name}, "binaryData": map[string]any{"a": base64.StdEncoding.EncodeToString(content)},
		}}, metav1.CreateOptions{})
		bed.Check(t, err)
	}
	for n := range objects {
		create(fmt.Sprint("large-", n))
	}

	var all []*bed.Process
	for range readers {
		all = append(all, s.start("kubectl -n node-agent exec "+agent.target+" -- probe configmaps"))
	}
	for _, reader := range all {
		bed.Within(t, patience, func() error {
			if got := strings.Count(reader.Log(), "added large-"); got != objects {
				return fmt.Errorf("a reader has %d objects", got)
			}
			return nil
		})
	}
	create("last")
	for _, reader := range all {
		reader.WaitLog("added last")
	}
	agent.expectUndisturbed()
	if restarts := s.run(proxyPods + "-o 'jsonpath={..restartCount}'"); restarts != "0" {
		t.Errorf("the proxy was restarted %s times", restarts)
	}
}

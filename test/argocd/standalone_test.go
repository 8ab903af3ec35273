package argocd_test

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/cmd/server"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/cli"

	"github.com/watchproxy/watchproxy/test/bed"
)

// asServer makes the test binary run as k8s.io/apiextensions-apiserver, which saves linking a second large program.
const asServer = "WATCHPROXY_TEST_RUN_APIEXTENSIONS"

func TestMain(m *testing.M) {
	if os.Getenv(asServer) != "" {
		os.Exit(cli.Run(server.NewServerCommand(genericapiserver.SetupSignalContext(), os.Stdout, os.Stderr)))
	}
	os.Exit(bed.RunTests(m))
}

// startStandalone starts a bare API. It keeps its own data in the cluster's etcd, and asks the cluster who may do what.
func startStandalone(t *testing.T, cluster *bed.Cluster) bed.Endpoint {
	t.Helper()
	program, err := os.Executable()
	bed.Check(t, err)
	address, serving := bed.FreeAddress(t), cluster.ServingCA.Serving(t)
	_, port, _ := net.SplitHostPort(address)
	kubeconfig := bed.Kubeconfig(t, bed.KubeContext{Name: "delegate", Endpoint: cluster.Endpoint, User: bed.Admin})
	cmd := exec.Command(program,
		"--etcd-servers="+cluster.EtcdURL(), "--etcd-prefix=/"+bed.UniqueName("standalone"),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port,
		"--tls-cert-file="+bed.WriteFile(t, "tls.crt", serving.Cert), "--tls-private-key-file="+bed.WriteFile(t, "tls.key", serving.Key),
		"--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig,
		"--authentication-skip-lookup", "--enable-priority-and-fairness=false",
		"--disable-admission-plugins=NamespaceLifecycle,MutatingAdmissionWebhook,ValidatingAdmissionWebhook,MutatingAdmissionPolicy,ValidatingAdmissionPolicy")
	cmd.Env = append(os.Environ(), asServer+"=true")

	endpoint := bed.Endpoint{URL: "https://" + address, CA: cluster.ServingCA.Cert}
	admin := bed.NewClient(t, endpoint, bed.Admin)
	bed.Start(t, cmd).WaitUntil(func() error { return admin.Probe("/readyz") })
	return endpoint
}

package bed

import (
	"net"
	"os/exec"
)

// StartStandalone starts a bare API: cmd is k8s.io/apiextensions-apiserver, to which it adds the flags.
// That keeps its own data in the cluster's etcd, and asks the cluster who may do what.
func (c *Cluster) StartStandalone(t T, cmd *exec.Cmd) Endpoint {
	t.Helper()
	address, serving := FreeAddress(t), c.ServingCA.Serving(t)
	_, port, _ := net.SplitHostPort(address)
	kubeconfig := Kubeconfig(t, KubeContext{Name: "delegate", Endpoint: c.Endpoint, User: Admin})
	cmd.Args = append(cmd.Args,
		"--etcd-servers="+c.EtcdURL(), "--etcd-prefix=/"+UniqueName("standalone"),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+port,
		"--tls-cert-file="+WriteFile(t, "tls.crt", serving.Cert),
		"--tls-private-key-file="+WriteFile(t, "tls.key", serving.Key),
		"--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig,
		"--authentication-skip-lookup", "--enable-priority-and-fairness=false",
		"--disable-admission-plugins=NamespaceLifecycle,MutatingAdmissionWebhook,ValidatingAdmissionWebhook,"+
			"MutatingAdmissionPolicy,ValidatingAdmissionPolicy")

	endpoint := Endpoint{URL: "https://" + address, CA: c.ServingCA.Cert}
	admin := NewClient(t, endpoint, Admin)
	Start(t, cmd).WaitUntil(func() error { return admin.Probe("/readyz") })
	return endpoint
}

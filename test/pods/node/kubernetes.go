//go:build linux

package main

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// These addresses exist only in the node's own network.
const (
	nodeName     = "node"
	nodeIP       = "10.200.0.1"
	podRange     = "10.244.0.0/24"
	serviceRange = "10.96.0.0/16"
	apiServiceIP = "10.96.0.1"
	pauseImage   = "registry.example/pause:1"
)

// startKubernetes returns an administrator's kubeconfig, and a program that loads an image archive.
func startKubernetes(t bed.T, s *sandbox) (kubeconfig, load string) {
	for _, tool := range []assets.Tool{assets.Etcd, assets.APIServer, assets.Kubectl, assets.CoreDNS} {
		s.install(bed.Tool(t, tool), "bin/"+string(tool))
	}
	for _, name := range []string{"kubelet", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		s.install(filepath.Join(bed.Unpacked(t, assets.APIServer), "bin", name), "bin/"+name) // conda-forge's package has them
	}
	s.install(bed.Unpacked(t, assets.Containerd), "debian")

	kubeconfig, load = startControlPlane(t, s), startContainerd(t, s)
	s.daemon("kubelet", "--kubeconfig=kubeconfig", "--node-ip="+nodeIP, "--config="+s.write("kubelet.yaml", fmt.Appendf(nil, `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: ca.crt}}
clusterDomain: cluster.local
clusterDNS: [%s]
resolvConf: ""
# What follows is for a node that is not the machine's root, and that can't pull an image again.
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
`, nodeIP)))
	s.daemon("kube-proxy", "--kubeconfig=kubeconfig", "--proxy-mode=nftables", "--cluster-cidr="+podRange, "--oom-score-adj=0",
		// The limits of conntrack are the whole machine's.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
	s.daemon("coredns", "-conf", s.write("Corefile", []byte(`
cluster.local {
	kubernetes {
		kubeconfig kubeconfig node
	}
}
. {
	template ANY ANY {
		rcode NXDOMAIN
	}
}
`)))
	s.await("kubectl", "wait", "--for=condition=Ready", "--timeout=1s", "node/"+nodeName)
	s.await("kubectl", "get", "serviceaccount", "default")
	return kubeconfig, load
}

func startControlPlane(t bed.T, s *sandbox) (kubeconfig string) {
	ca := bed.NewCA(t)
	serving := ca.Serving(t, "kubernetes.default.svc", "kubernetes.default.svc.cluster.local", nodeIP, apiServiceIP)
	admin := ca.Issue(t, x509.Certificate{
		Subject:     pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	for name, content := range map[string][]byte{
		"ca.crt": ca.Cert, "serving.crt": serving.Cert, "serving.key": serving.Key,
		"admin.crt": admin.Cert, "admin.key": admin.Key, "accounts.key": bed.NewCA(t).Key,
	} {
		s.write(name, content)
	}
	kubeconfig = s.write("kubeconfig", bed.KubeconfigBytes(t, bed.KubeContext{
		Name: "node", Endpoint: bed.Endpoint{URL: "https://" + nodeIP + ":6443", CA: ca.Cert}, User: bed.User{KeyPair: admin},
	}))

	s.daemon("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379", "--listen-peer-urls=http://127.0.0.1:2380")
	s.daemon("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+nodeIP,
		"--service-cluster-ip-range="+serviceRange, "--authorization-mode=RBAC",
		"--tls-cert-file=serving.crt", "--tls-private-key-file=serving.key", "--client-ca-file=ca.crt",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
		"--kubelet-client-certificate=admin.crt", "--kubelet-client-key=admin.key", "--kubelet-preferred-address-types=InternalIP")
	s.await("kubectl", "get", "--raw=/readyz")
	alone := []string{"--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"}
	s.daemon(append([]string{"kube-scheduler"}, alone...)...)
	s.daemon(append([]string{
		"kube-controller-manager", "--root-ca-file=ca.crt", "--service-account-private-key-file=accounts.key",
		"--flex-volume-plugin-dir=/var/lib/volume-plugins",
	}, alone...)...)
	return kubeconfig
}

func startContainerd(t bed.T, s *sandbox) (load string) {
	s.write("pods.conflist", fmt.Appendf(nil, `{"name": "pods", "cniVersion": "0.4.0", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}}]}`, podRange))
	s.daemon("containerd", "--config="+s.write("containerd.toml", fmt.Appendf(nil, `
version = 2
# These two would write outside the node, or load a kernel module.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "%s/debian/usr/lib/cni"
conf_dir = %q
`, pauseImage, s.dir, s.state)))
	s.await("ctr", "version")

	load = s.dir + "/load"
	script := fmt.Appendf(nil, "#!/bin/sh\nexec '%s/enter' ctr --namespace k8s.io images import - <\"$1\"\n", s.dir)
	bed.Check(t, os.WriteFile(load, script, 0o700))
	archive := t.TempDir() + "/pause.tar"
	bed.PackImage(t, "-name="+pauseImage, "-entrypoint=sleep", "-args=inf", "-output="+archive,
		"linux/"+runtime.GOARCH+"="+bed.BusyboxDir(t, "sleep"))
	bed.Output(t, exec.Command(load, archive))
	return load
}

// await runs a command in the node until it succeeds. If it never does, the ends of the daemons' logs are shown.
func (s *sandbox) await(args ...string) {
	bed.Within(s.t, 3*bed.Patience, func() error {
		result := bed.Run(s.t, s.command(args...))
		if result.Code == 0 {
			return nil
		}
		logs, _ := filepath.Glob(s.dir + "/*.log")
		ends, _ := exec.Command("tail", append([]string{"--lines=5"}, logs...)...).Output()
		return errors.New(result.Stderr + string(ends))
	})
}

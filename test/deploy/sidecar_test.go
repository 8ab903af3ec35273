package deploy

import (
	"net"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/watchproxy/watchproxy/test/bed"
)

// Each client finds the proxy in the variables and files that its library reads.
var sidecarClients = map[string]func(p *pod, c container) *rest.Config{
	"controller-runtime": func(p *pod, c container) *rest.Config {
		config, err := clientcmd.BuildConfigFromFlags("", p.localize(c, c.env("KUBECONFIG")))
		bed.Check(p.t, err)
		return config
	},
	"in-cluster-config": func(p *pod, c container) *rest.Config {
		return &rest.Config{
			Host:            "https://" + net.JoinHostPort(c.env("KUBERNETES_SERVICE_HOST"), c.env("KUBERNETES_SERVICE_PORT")),
			BearerTokenFile: p.localize(c, accountDir+"/token"),
			TLSClientConfig: rest.TLSClientConfig{CAFile: p.localize(c, accountDir+"/ca.crt")},
		}
	},
	"fabric8": func(p *pod, c container) *rest.Config {
		return &rest.Config{
			Host:            c.env("KUBERNETES_MASTER"),
			BearerTokenFile: p.tokenFile(),
			TLSClientConfig: rest.TLSClientConfig{CAFile: p.localize(c, c.env("KUBERNETES_CERTS_CA_FILE"))},
		}
	},
}

func TestEachSidecarIsAcceptedAndSharesWatchesOnThePodsToken(t *testing.T) {
	t.Parallel()
	for name, configure := range sidecarClients {
		t.Run(name, func(t *testing.T) {
			cluster := bed.Shared(t)
			admin, all := cluster.Client(bed.Admin), kustomize(t, "sidecar/"+name)
			namespace := restricted(admin, bed.UniqueName("sidecar"))
			install(t, admin, namespace, all)

			pod, pair := newPod(t, namespace, all), bed.NewCA(t).Serving(t, "127.0.0.1")
			pod.mount(all, secrets{"watchproxy-sidecar": tlsSecret(pair)})
			sidecar := pod.InitContainers[0]
			// The bed's own clients aren't used, so any CA does for it.
			proxy := pod.run(sidecar, cluster.Endpoint, pair.Cert, "--write-kubeconfig-token-file="+pod.tokenFile())

			config := configure(pod, pod.Containers[0])
			if config.Host != proxy.URL && !slices.Contains(sidecar.Args, "--listen="+strings.TrimPrefix(config.Host, "https://")) {
				t.Fatalf("the operator goes to %s, and the sidecar runs with %q", config.Host, sidecar.Args)
			}
			bed.Check(t, rest.LoadTLSFiles(config))
			operator := bed.User{Name: pod.account.Name, Token: string(read(t, config.BearerTokenFile))}
			expectSharing(t, bed.Endpoint{URL: proxy.URL, CA: config.CAData}, operator, namespace)
		})
	}
}

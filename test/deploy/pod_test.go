package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchproxy/watchproxy/test/bed"
)

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

type podSpec struct {
	ServiceAccountName            string
	AutomountServiceAccountToken  bool
	TerminationGracePeriodSeconds int
	InitContainers, Containers    []container
	Volumes                       []volume
}

type container struct {
	Name, Image string
	Args        []string
	Env         []struct{ Name, Value string }
	Ports       []struct {
		Name          string
		ContainerPort int
	}
	Resources                                   struct{ Limits struct{ Memory string } }
	VolumeMounts                                []struct{ Name, MountPath, SubPath string }
	StartupProbe, ReadinessProbe, LivenessProbe *probe
}

type probe struct{ HTTPGet struct{ Path, Port string } }

func (c container) env(name string) string {
	for _, variable := range c.Env {
		if variable.Name == name {
			return variable.Value
		}
	}
	return ""
}

type volume struct {
	Name   string
	Secret *struct {
		SecretName string
		Optional   bool
	}
	ConfigMap *struct{ Name string }
	Projected struct {
		Sources []struct {
			ServiceAccountToken *struct{ Path string }
			DownwardAPI         struct{ Items []struct{ Path string } }
			Secret, ConfigMap   *struct {
				Name  string
				Items []struct{ Key, Path string }
			}
		}
	}
}

// secrets holds the entries of Secrets, by name.
type secrets map[string]map[string][]byte

func tlsSecret(pair bed.KeyPair) map[string][]byte {
	return map[string][]byte{"tls.crt": pair.Cert, "tls.key": pair.Key}
}

// pod stands in for a kubelet: each volume is a directory, and mounted paths are rewritten to lead there.
type pod struct {
	podSpec
	t       *testing.T
	dir     string
	account bed.User
}

func specOfPod(t *testing.T, all manifests) podSpec {
	t.Helper()
	return decode[struct{ Spec podSpec }](t, []byte(podTemplate(t, all))).Spec
}

// newPod takes a token for the pod's ServiceAccount, which must be installed.
func newPod(t *testing.T, namespace string, all manifests) *pod {
	t.Helper()
	p := &pod{podSpec: specOfPod(t, all), t: t, dir: t.TempDir()}
	var request struct{ Status struct{ Token string } }
	accounts := bed.Collection("v1", "serviceaccounts", namespace)
	bed.Shared(t).Client(bed.Admin).Create(accounts+"/"+p.ServiceAccountName+"/token", bed.Map{"spec": bed.Map{}}).Decode(t, &request)
	p.account = bed.User{Name: "system:serviceaccount:" + namespace + ":" + p.ServiceAccountName, Token: request.Status.Token}
	write(t, p.tokenFile(), []byte(p.account.Token))
	return p
}

func (p *pod) tokenFile() string { return filepath.Join(p.dir, ".account", "token") }

// mount fills the volumes, or brings them up to date.
func (p *pod) mount(all manifests, secrets secrets) {
	p.t.Helper()
	for _, v := range p.Volumes {
		bed.Check(p.t, os.MkdirAll(filepath.Join(p.dir, v.Name), 0o700))
		files := map[string][]byte{}
		if v.Secret != nil {
			if files = secrets[v.Secret.SecretName]; files == nil && !v.Secret.Optional {
				p.t.Fatalf("the pod needs the Secret %s", v.Secret.SecretName)
			}
			if files == nil {
				bed.Check(p.t, os.MkdirAll(filepath.Join(p.dir, v.Name, "..data"), 0o700))
			}
		}
		if v.ConfigMap != nil {
			for name, content := range all.configMap(p.t, v.ConfigMap.Name) {
				files[name] = []byte(content)
			}
		}
		for _, source := range v.Projected.Sources {
			switch {
			case source.ServiceAccountToken != nil:
				files[source.ServiceAccountToken.Path] = []byte(p.account.Token)
			case len(source.DownwardAPI.Items) > 0 && source.DownwardAPI.Items[0].Path == "config.yaml":
				files["config.yaml"] = []byte(p.localize(p.Containers[0], all.config(p.t)))
			case source.Secret != nil:
				for _, item := range source.Secret.Items {
					files[item.Path] = secrets[source.Secret.Name][item.Key]
				}
			case source.ConfigMap != nil:
				for _, item := range source.ConfigMap.Items {
					files[item.Path] = []byte(all.configMap(p.t, source.ConfigMap.Name)[item.Key])
				}
			}
		}
		for name, content := range files {
			write(p.t, filepath.Join(p.dir, v.Name, name), content)
		}
	}
}

var containerPath = regexp.MustCompile(`/(etc|var)/[\w./-]+`)

// localize rewrites a container's paths. One that is on no volume, nor above one, fails the test.
func (p *pod) localize(c container, text string) string {
	p.t.Helper()
	return containerPath.ReplaceAllStringFunc(text, func(path string) string {
		for _, m := range c.VolumeMounts {
			if rest, _ := filepath.Rel(m.MountPath, path); filepath.IsLocal(rest) {
				return filepath.Join(p.dir, m.Name, m.SubPath, rest)
			}
		}
		parent := p.t.TempDir()
		for _, m := range c.VolumeMounts {
			if filepath.Dir(m.MountPath) == path {
				bed.Check(p.t, os.Symlink(filepath.Join(p.dir, m.Name), filepath.Join(parent, filepath.Base(m.MountPath))))
			}
		}
		if links, _ := os.ReadDir(parent); len(links) == 0 {
			p.t.Fatalf("%s is on none of the container's volumes", path)
		}
		return parent
	})
}

// run is start, and waits until the container passes its probes.
func (p *pod) run(c container, upstream bed.Endpoint, ca []byte, more ...string) *bed.Proxy {
	p.t.Helper()
	proxy := p.start(c, upstream, ca, more...)
	probes := bed.NewClient(p.t, bed.Endpoint{URL: proxy.ProbeURL}, bed.Anonymous)
	for _, probe := range []*probe{c.StartupProbe, c.ReadinessProbe, c.LivenessProbe} {
		if probe != nil {
			bed.Eventually(p.t, func() error { return probes.Probe(probe.HTTPGet.Path) })
		}
	}
	probes.Get("/metrics")
	if probes.Probe("/status") == nil {
		p.t.Error("/status is open to the pod network")
	}
	return proxy
}

// start runs a container's arguments, with addresses on loopback. A test can't write to the fixed paths
// of the in-cluster configuration, so a kubeconfig names the ServiceAccount's token instead.
func (p *pod) start(c container, upstream bed.Endpoint, ca []byte, more ...string) *bed.Proxy {
	p.t.Helper()
	if c.Args[0] != "serve" {
		p.t.Fatalf("the container runs %q", c.Args)
	}
	options := bed.ProxyOptions{CA: ca, StateDir: p.localize(c, "/var/lib/watchproxy/state"), Kubeconfig: bed.Kubeconfig(p.t, bed.KubeContext{
		Name: "in-cluster", Endpoint: upstream, UserFields: bed.Map{"tokenFile": p.tokenFile()},
	})}
	for _, arg := range c.Args[1:] {
		options.Args = append(options.Args, p.localize(c, arg))
	}
	options.Args = slices.Concat(options.Args, []string{"--peer-metrics-url="}, more, []string{"--listen=127.0.0.1:0", "--probe-listen=127.0.0.1:0"})
	// There is no cgroup to read the container's limit from.
	limit := resource.MustParse(c.Resources.Limits.Memory)
	options.Env = []string{fmt.Sprint("GOMEMLIMIT=", limit.Value()/100*80)}
	for _, variable := range c.Env {
		options.Env = append(options.Env, variable.Name+"="+p.localize(c, variable.Value))
	}
	return bed.StartProxyWith(p.t, options)
}

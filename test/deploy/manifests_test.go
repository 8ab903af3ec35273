package deploy

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// manifest is one rendered object.
type manifest struct {
	APIVersion, Kind string
	Metadata         bed.Meta
	raw              []byte
}

type manifests []manifest

func parse(t *testing.T, stream string) (all manifests) {
	t.Helper()
	for document := range strings.SplitSeq("\n"+stream, "\n---\n") {
		raw, err := yaml.YAMLToJSONStrict([]byte(document + "\n"))
		bed.Check(t, err)
		if m := decode[manifest](t, raw); m.Kind != "" {
			m.raw = raw
			all = append(all, m)
		}
	}
	return all
}

func (all manifests) ofKind(kind string) manifests {
	return slices.DeleteFunc(slices.Clone(all), func(m manifest) bool { return m.Kind != kind })
}

// service is the chart's Service for consumers, without the one for its metrics.
func (all manifests) service() manifests {
	return slices.DeleteFunc(all.ofKind("Service"), func(m manifest) bool { return strings.HasSuffix(m.Metadata.Name, "-metrics") })
}

// config is the config file that the chart's pods carry.
func (all manifests) config(t *testing.T) string {
	t.Helper()
	return decode[struct{ Metadata bed.Meta }](t, []byte(podTemplate(t, all))).Metadata.Annotations["watchproxy.io/config"]
}

func (all manifests) configMap(t *testing.T, name string) map[string]string {
	t.Helper()
	for _, m := range all.ofKind("ConfigMap") {
		if m.Metadata.Name == name {
			return decode[struct{ Data map[string]string }](t, m.raw).Data
		}
	}
	t.Fatalf("there is no ConfigMap %s", name)
	return nil
}

// specOf parses the spec of the only object of a kind.
func specOf[V any](t *testing.T, all manifests, kind string) V {
	t.Helper()
	found := all.ofKind(kind)
	if len(found) != 1 {
		t.Fatalf("there are %d objects of kind %s", len(found), kind)
	}
	return decode[struct{ Spec V }](t, found[0].raw).Spec
}

// helm returns a command that can't find the user's own clusters or plugins.
func helm(t *testing.T, args ...string) *exec.Cmd {
	cmd, home := exec.Command(bed.Tool(t, assets.Helm), args...), t.TempDir()
	cmd.Env = []string{"HOME=" + home, "TMPDIR=" + os.TempDir()}
	return cmd
}

func template(t *testing.T, namespace, values string) *exec.Cmd {
	return helm(t, "template", "watchproxy", chart, "--skip-tests", "--namespace="+namespace, "--values="+bed.WriteFile(t, "values.yaml", []byte(values)))
}

func render(t *testing.T, namespace, values string) manifests {
	t.Helper()
	return parse(t, bed.Output(t, template(t, namespace, values)))
}

func kustomize(t *testing.T, dir string) manifests {
	t.Helper()
	return parse(t, bed.Output(t, exec.Command(bed.Tool(t, assets.Kustomize), "build", root+"/deploy/"+dir)))
}

// restricted creates a namespace that enforces the restricted Pod Security level.
func restricted(admin *bed.Client, name string) string {
	return admin.Create("/api/v1/namespaces", bed.Map{"metadata": bed.Map{
		"name": name, "labels": bed.Map{"pod-security.kubernetes.io/enforce": "restricted"},
	}}).Name
}

// The test cluster has no CRDs for these.
var foreignGroups = []string{"cert-manager.io/v1", "monitoring.coreos.com/v1"}

// install creates the objects, and then their workload's Pod: Pod Security refuses nothing else.
func install(t *testing.T, admin *bed.Client, namespace string, all manifests) {
	t.Helper()
	for _, m := range all {
		if slices.Contains(foreignGroups, m.APIVersion) {
			continue
		}
		scope := m.Metadata.Namespace
		if scope == "" && !strings.HasPrefix(m.Kind, "Cluster") && m.Kind != "FlowSchema" {
			scope = namespace
		}
		resource := strings.NewReplacer("policys", "policies", "ingresss", "ingresses").Replace(strings.ToLower(m.Kind) + "s")
		answer := admin.Must(http.MethodPost, bed.Collection(m.APIVersion, resource, scope)+"?fieldValidation=Strict", m.raw)
		if warnings := answer.Header.Values("Warning"); len(warnings) > 0 {
			t.Errorf("%s %s: %q", m.Kind, m.Metadata.Name, warnings)
		}
	}
	bed.Check(t, createPod(t, admin, namespace, podTemplate(t, all)).Err())
}

func podTemplate(t *testing.T, all manifests) string {
	t.Helper()
	kinds := []string{"Deployment", "StatefulSet", "DaemonSet"}
	kind := kinds[max(0, slices.IndexFunc(kinds, func(kind string) bool { return len(all.ofKind(kind)) > 0 }))]
	return string(specOf[struct{ Template json.RawMessage }](t, all, kind).Template)
}

func createPod(t *testing.T, admin *bed.Client, namespace, template string) *bed.Response {
	t.Helper()
	pod := decode[map[string]bed.Map](t, []byte(template))
	pod["metadata"]["name"] = bed.UniqueName("pod")
	return admin.Do(http.MethodPost, bed.Collection("v1", "pods", namespace)+"?fieldValidation=Strict", pod)
}

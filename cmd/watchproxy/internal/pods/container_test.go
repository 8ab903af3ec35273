package pods

import (
	"fmt"
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func describe(pod *corev1.Pod) (found string) {
	for _, c := range proxiesIn(pod) {
		port, err := adminPort(pod, c)
		if found += fmt.Sprint(c.Name, ":", port); err != nil {
			found += " " + err.Error()
		}
	}
	return found
}

func TestEveryShippedProxyIsFound(t *testing.T) {
	for _, file := range []string{
		"kustomize/watchproxy.yaml", "sidecar/base/operator.yaml", "argocd/sidecar/controller.yaml", "flux/sidecar/controller.yaml",
	} {
		content, err := os.ReadFile("../../../../deploy/" + file)
		if err != nil {
			t.Fatal(err)
		}
		found := ""
		for document := range strings.SplitSeq(string(content), "\n---\n") {
			var workload appsv1.Deployment
			if yaml.Unmarshal([]byte(document), &workload) == nil {
				found += describe(&corev1.Pod{ObjectMeta: workload.Spec.Template.ObjectMeta, Spec: workload.Spec.Template.Spec})
			}
		}
		if found != "watchproxy:7444" {
			t.Errorf("%s has %q", file, found)
		}
	}
}

func TestAProxyIsKnownByItsCommandAndSoIsItsPort(t *testing.T) {
	for container, want := range map[string]string{
		`{name: c, image: "r.example:5000/watchproxy:1"}`:                                         "c:2",
		`{name: watchproxy, args: [serve, --admin-listen, ":3"]}`:                                 "watchproxy:3",
		`{name: c, command: [sh, -c, "exec /bin/watchproxy serve --admin-listen='[::1]:4'"]}`:     "c:4",
		`{name: watchproxy, args: [serve, "--admin-listen=:$(P)"], env: [{name: P, value: "5"}]}`: "watchproxy:5",
		`{name: watchproxy, args: [serve, "--admin-listen=:0"]}`:                                  `watchproxy:0 its --admin-listen is ":0", which names no port; give --admin-port`,
		`{name: c, image: watchproxy, args: [doctor]}`:                                            "",
		`{name: c, image: "watchproxy.example/web", args: [serve]}`:                               "",
		`{name: c, image: web, args: [serve, --namespace, watchproxy]}`:                           "",
	} {
		var pod corev1.Pod
		text := `{metadata: {annotations: {watchproxy.io/config: "admin-listen: 127.0.0.1:2"}}, spec: {containers: [` + container + `]}}`
		if err := yaml.Unmarshal([]byte(text), &pod); err != nil {
			t.Fatal(err)
		}
		if got := describe(&pod); got != want {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
	}
}

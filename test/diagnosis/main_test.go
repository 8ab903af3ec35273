// Package diagnosis_test makes each kind of fault on a real API server, and reads what watchproxy says of it.
package diagnosis_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }

type finding struct {
	Check, Level, Kind, Identity, Message, Cure, Manifest string
	Hide                                                  []string
}

type checked struct {
	Name     string
	OK       bool
	Findings []finding
}

func kubeconfig(t *testing.T, endpoint bed.Endpoint, user bed.User) string {
	return bed.Kubeconfig(t, bed.KubeContext{Name: "leaf", Endpoint: endpoint, User: user})
}

func doctorText(t *testing.T, kubeconfig string, args ...string) bed.Result {
	t.Helper()
	result := bed.Run(t, bed.Watchproxy(t, append([]string{"doctor", "--timeout=55s", "--kubeconfig=" + kubeconfig}, args...)...))
	if all := result.Stdout + result.Stderr; strings.Contains(all, "bedtoken-") || strings.Contains(all, "DATA RACE") {
		t.Errorf("doctor printed a token or raced:\n%s", all)
	}
	return result
}

// doctor returns the clusters by name, once it has seen that the exit code agrees with them.
func doctor(t *testing.T, kubeconfig string, args ...string) map[string]checked {
	t.Helper()
	result := doctorText(t, kubeconfig, append(args, "-o", "json")...)
	var report struct{ Clusters []checked }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	clusters, code := map[string]checked{}, 0
	for _, c := range report.Clusters {
		if clusters[c.Name] = c; !c.OK {
			code = 1
		}
	}
	if result.Code != code {
		t.Errorf("exit code %d, want %d:\n%s", result.Code, code, result.Stdout)
	}
	return clusters
}

// has returns the finding with this level and kind that has all the words.
func (c checked) has(t *testing.T, level, kind string, words ...string) finding {
	t.Helper()
	for _, f := range c.Findings {
		if f.Level == level && f.Kind == kind && missing(f.Identity+" "+f.Message+" "+f.Cure, words) == "" {
			return f
		}
	}
	t.Fatalf("%s has no %s of kind %q with %q: %+v", c.Name, level, kind, words, c.Findings)
	return finding{}
}

func (c checked) isHealthy(t *testing.T) {
	t.Helper()
	if !c.OK {
		t.Fatalf("%s has a fault: %+v", c.Name, c.Findings)
	}
}

func missing(text string, words []string) string {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return word
		}
	}
	return ""
}

func says(t *testing.T, where, text string, words ...string) {
	t.Helper()
	if word := missing(text, words); word != "" {
		t.Errorf("%s lacks %q:\n%s", where, word, text)
	}
}

// apply gives a manifest to kubectl, as doctor tells its user to.
func apply(t *testing.T, cluster *bed.Cluster, manifest string) {
	t.Helper()
	cmd := bed.NewKubectl(t, cluster.Endpoint, bed.Admin).Command("apply", "-f", "-")
	cmd.Stdin = strings.NewReader(manifest)
	bed.Output(t, cmd)
}

package clients_test

import (
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// expectProgramsFollow runs two copies of a program that prints a line for each event, beginning with its type and name.
func (r rig) expectProgramsFollow(t *testing.T, command func() *exec.Cmd) (output string) {
	t.Helper()
	r.direct.Create(r.path, bed.ConfigMap("a", "old"))
	programs := []*bed.Process{bed.Start(t, command()), bed.Start(t, command())}
	for _, program := range programs {
		program.WaitLog(bed.Added)
	}
	r.expectShared(t, "configmaps", len(programs), 1)

	r.changeAcrossACut(r.path, bed.ConfigMap)
	for _, program := range programs {
		program.WaitLog(bed.Deleted)
		events := ""
		for line := range strings.Lines(program.Log()) {
			if words := strings.Fields(line); len(words) > 1 && strings.Contains(changes, words[0]+" ") {
				events += words[0] + " " + words[1] + "\n"
			}
		}
		if events != changes || !program.Running() {
			t.Errorf("the program printed:\n%s\nwant it to run on after:\n%s", program.Log(), changes)
		}
	}
	return programs[0].Log()
}

func TestKubectlGetWatchSharesATableWatch(t *testing.T) {
	t.Parallel()
	r := start(t)
	kubectl := bed.NewKubectl(t, r.front.Endpoint, r.user)
	// The stream's own list comes after kubectl's, which is forwarded. Any write between the two
	// leaves kubectl before the stream's history, which it must then reach. On a busy cluster that is the rule.
	r.bridges = 2
	var write sync.Once
	r.link.Use(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if asked := relay.Describe(request); relay.FullLists("configmaps")(asked) && !relay.Token(r.user.Token)(asked) {
				write.Do(func() { r.direct.NewNamespace() })
			}
			next.ServeHTTP(w, request)
		})
	})
	output := r.expectProgramsFollow(t, func() *exec.Cmd {
		return kubectl.Command("get", "configmaps", "--namespace", r.namespace, "--watch", "--output-watch-events", "--show-labels")
	})
	// Only the server knows the column DATA.
	if strings.Count(output, "DATA") != 1 || !strings.Contains(output, "changed=yes") {
		t.Errorf("kubectl printed:\n%s\nwant the server's columns once, and the labels", output)
	}
}

func TestThePythonClientListsFromTheCacheAndSharesAWatch(t *testing.T) {
	t.Parallel()
	r := start(t)
	// This client can't read the nulls in the bed's own file.
	kubeconfig := bed.WriteFile(t, "kubeconfig", []byte(bed.NewKubectl(t, r.front.Endpoint, r.user).Output("config", "view", "--raw")))
	python := bed.Tool(t, assets.Python)
	output := r.expectProgramsFollow(t, func() *exec.Cmd {
		return exec.Command(python, "-u", "testdata/follow.py", kubeconfig, r.namespace)
	})
	if !strings.Contains(output, "listed a from cache") || !strings.Contains(output, "MODIFIED b changed") {
		t.Errorf("the client printed:\n%s\nwant a list from the cache, and the objects' data", output)
	}
}

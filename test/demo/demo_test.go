package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
)

const asDemo = "WATCHPROXY_TEST_RUN_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
	}
	m.Run()
}

// startDemo runs this test binary as the demo. finish checks that it exits cleanly and leaves nothing behind.
func startDemo(t *testing.T, args ...string) (demo *bed.Process, finish func()) {
	files := t.TempDir()
	cmd := exec.Command(os.Args[0], append(args, "-watchers=20")...)
	cmd.Env = append(os.Environ(), asDemo+"=1", "TMPDIR="+files, "WATCHPROXY_TEST_BINARY="+bed.Binary(t))
	demo = bed.Start(t, cmd)
	return demo, func() {
		if code := demo.Wait(); code != 0 {
			t.Errorf("the demo exited with code %d", code)
		}
		if left, err := os.ReadDir(files); err != nil || len(left) > 0 {
			t.Errorf("the demo left files: %v, %v", left, err)
		}
		address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(demo.WaitLog("etcd and kube-apiserver"))
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			t.Errorf("the API server still listens on %s", address)
		}
	}
}

func TestDemoKeepsItsWatchersThroughARestart(t *testing.T) {
	t.Parallel()
	demo, finish := startDemo(t, "-duration=1s")
	demo.WaitLog("All 20 watchers stayed connected")
	if line := demo.WaitLog("by its own count"); !strings.HasSuffix(line, ": 1") {
		t.Errorf("the watchers do not share one watch: %s", line)
	}
	finish()
}

func TestDemoPrintsCommandsThatWorkAndCleansUpOnInterrupt(t *testing.T) {
	t.Parallel()
	demo, finish := startDemo(t)
	command := strings.Fields(strings.TrimSuffix(demo.WaitLog("get sensors"), "--watch"))
	bed.Eventually(t, func() error {
		if result := bed.Run(t, exec.Command(command[0], append(command[1:], "--cache-dir="+t.TempDir())...)); !strings.Contains(result.Stdout, "kitchen") {
			return fmt.Errorf("%v: %+v", command, result)
		}
		return nil
	})
	bed.Contains(t, demo.WaitLog("one list"), "checkout/settings, shop/settings")
	command = strings.Fields(demo.WaitLog("get configmaps"))
	listed := bed.Output(t, exec.Command(command[0], append(command[1:], "--cache-dir="+t.TempDir())...))
	if bed.Contains(t, listed, "checkout", "shop"); strings.Contains(listed, "payroll") {
		t.Errorf("the tenant sees another's namespace:\n%s", listed)
	}
	demo.Signal(os.Interrupt)
	finish()
}

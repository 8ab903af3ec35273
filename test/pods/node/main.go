//go:build linux

// Node starts a real one-node Kubernetes, runs a command in its network, and removes it. It needs root and cgroup v1.
//
//	node COMMAND [ARGUMENT...]
//
// The command gets a kubeconfig in WATCHPROXY_TEST_CLUSTER, and in WATCHPROXY_TEST_LOAD a program that gives the
// node an image archive. The node has containerd, Services and DNS, and no route to the host or beyond.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/watchproxy/watchproxy/test/bed"
)

func main() {
	code := 0
	failed := bed.Main(func(t bed.T) {
		if len(os.Args) < 2 {
			t.Fatalf("usage: node COMMAND [ARGUMENT...]")
		}
		box := newSandbox(t)
		kubeconfig, load := startKubernetes(t, box)
		fmt.Fprintln(os.Stderr, "the node is ready; its files and logs are in", box.dir)

		cmd := exec.CommandContext(t.Context(), "nsenter", append([]string{"--net", "--target", box.pid}, os.Args[1:]...)...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.Env = append(os.Environ(), "WATCHPROXY_TEST_CLUSTER="+kubeconfig, "WATCHPROXY_TEST_LOAD="+load, "NO_PROXY=*", "no_proxy=*")
		err := cmd.Run()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			code, err = max(exit.ExitCode(), 1), nil
		}
		bed.Check(t, err)
	})
	os.Exit(max(code, failed))
}

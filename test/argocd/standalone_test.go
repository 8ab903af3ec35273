package argocd_test

import (
	"os"
	"os/exec"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/cmd/server"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/cli"

	"github.com/watchproxy/watchproxy/test/bed"
)

// asServer makes the test binary run as k8s.io/apiextensions-apiserver, which saves linking a second large program.
const asServer = "WATCHPROXY_TEST_RUN_APIEXTENSIONS"

func TestMain(m *testing.M) {
	if os.Getenv(asServer) != "" {
		os.Exit(cli.Run(server.NewServerCommand(genericapiserver.SetupSignalContext(), os.Stdout, os.Stderr)))
	}
	os.Exit(bed.RunTests(m))
}

// startStandalone starts a bare API.
func startStandalone(t *testing.T, cluster *bed.Cluster) bed.Endpoint {
	t.Helper()
	program, err := os.Executable()
	bed.Check(t, err)
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), asServer+"=true")
	return cluster.StartStandalone(t, cmd)
}

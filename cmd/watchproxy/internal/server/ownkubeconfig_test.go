package server

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/clientconfig"
)

func TestTheOwnKubeconfigIsEncodedOnlyWhenItOrItsFileHasChanged(t *testing.T) {
	own := ownKubeconfig{path: filepath.Join(t.TempDir(), "kubeconfig")}
	fleet := func(size int) (targets []clientconfig.Target) {
		for i := range size {
			targets = append(targets, clientconfig.Target{Name: fmt.Sprint("cluster-", i)})
		}
		return targets
	}
	expect := func(targets []clientconfig.Target) {
		t.Helper()
		err := own.write(targets)
		if content, _ := os.ReadFile(own.path); err != nil || !strings.Contains(string(content), targets[len(targets)-1].Name) {
			t.Fatalf("got %v, and the file has %d bytes", err, len(content))
		}
	}
	expect(fleet(20))
	same := fleet(20)
	if allocations := testing.AllocsPerRun(1, func() { _ = own.write(same) }); allocations > 200 {
		t.Errorf("with nothing changed it allocates %v times", allocations)
	}
	expect(fleet(21))
	_ = os.WriteFile(own.path, nil, 0o600)
	expect(fleet(21))
	_ = os.Remove(own.path)
	expect(fleet(21))
}

package bed

import (
	"context"
	"sync"
)

var shared struct {
	sync.Mutex
	owner   *scope
	cluster *Cluster
}

// RunTests runs the tests of a package that uses Shared, stops the shared cluster, and returns the exit code.
func RunTests(m interface{ Run() int }) int {
	shared.owner = newScope(context.Background())
	defer shared.owner.close()
	return m.Run()
}

// Shared returns the test binary's one cluster, which starts at the first call. It can't be stopped or restored.
func Shared(t T) *Cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.owner == nil {
		t.Fatalf("bed.Shared needs: func TestMain(m *testing.M) { os.Exit(bed.RunTests(m)) }")
	}
	if shared.cluster == nil {
		shared.cluster = StartCluster(outliving{t, shared.owner})
	}
	return shared.cluster.lentTo(t)
}

// lentTo returns a copy that fails another T, which may not stop the cluster.
func (c *Cluster) lentTo(t T) *Cluster {
	cluster, server := *c, *c.APIServer
	server.t, server.shared = t, true
	cluster.APIServer = &server
	server.process.showLogOnFailure(t)
	return &cluster
}

// outliving fails one test, but leaves what it starts to a scope that lasts longer.
type outliving struct {
	T
	owner *scope
}

func (o outliving) Context() context.Context { return o.owner.Context() }
func (o outliving) Cleanup(f func())         { o.owner.Cleanup(f) }
func (o outliving) TempDir() string          { return o.owner.TempDir() }
func (o outliving) Failed() bool             { return false }

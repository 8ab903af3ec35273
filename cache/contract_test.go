package cache

import (
	"testing"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/internal/kubetest"
	"github.com/watchproxy/watchproxy/internal/metrics"
	"github.com/watchproxy/watchproxy/internal/read"
	"github.com/watchproxy/watchproxy/internal/read/readtest"
	"github.com/watchproxy/watchproxy/internal/task"
	"github.com/watchproxy/watchproxy/settings"
)

func TestTheCacheKeepsTheContractHoweverItReads(t *testing.T) {
	for name, configure := range map[string]func(*settings.Cluster){
		"shared":    func(*settings.Cluster) {},
		"dedicated": func(s *settings.Cluster) { s.NoCache = settings.Resources{"pods"} },
		"polled":    func(s *settings.Cluster) { s.Poll = settings.Resources{"pods"} },
	} {
		t.Run(name, func(t *testing.T) {
			readtest.Contract(t, func(t *testing.T, link *kubetest.Link) readtest.Subject {
				s := settings.DefaultCluster()
				configure(&s)
				c := New(Options{
					Own: read.Own{Transport: link}, Identity: unnamed, Rules: sharingAll(s),
					Budget: budget.New(1<<30, 100), Metrics: metrics.New(),
				})
				t.Cleanup(task.Start(c.Run).Close)
				return readtest.Subject{Reader: read.InTurn(c)}
			})
		})
	}
}

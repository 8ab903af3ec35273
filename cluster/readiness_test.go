package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

// withMonitor runs a test just after the first probe of a cluster with one server.
func withMonitor(t *testing.T, first mood, test func(*testing.T, *Monitor, *fakeServer, func() string)) {
	synctest.Test(t, func(t *testing.T) {
		spec, servers := startPlane(t, first)
		spec.Endpoints = nil
		m := NewMonitor(openSpec(t, spec), func() settings.Streams { return settings.DefaultCluster().Streams })
		var fault atomic.Pointer[status.Fault]
		var running sync.WaitGroup
		ctx, cancel := context.WithCancel(t.Context())
		defer running.Wait()
		defer cancel()
		running.Go(func() { m.Run(ctx, func(_ *Health, f *status.Fault) { fault.Store(f) }) })
		time.Sleep(time.Millisecond)
		test(t, m, servers[0], func() string { return fmt.Sprintf("%s %v %v", m.Health().State, m.FailedChecks(), fault.Load()) })
	})
}

func TestAClusterThatCantServeSaysSoWithin30Seconds(t *testing.T) {
	for want, fault := range map[string]mood{
		`degraded [etcd etcd-readiness] cluster "test": the server is not ready: its /readyz fails at etcd,`: {readyz: 500},
		`degraded [no-answer] cluster "test": the server did not answer in time`:                             {hung: true},
		`down []`: {dead: true},
	} {
		// A probe that a request brings forward must not put off the verdict.
		for _, early := range []time.Duration{0, time.Second, 19 * time.Second} {
			withMonitor(t, mood{}, func(t *testing.T, m *Monitor, s *fakeServer, health func() string) {
				s.set(fault)
				if early > 0 {
					time.AfterFunc(early, m.ProbeSoon)
				}
				time.Sleep(30 * time.Second)
				expectStart(t, "after 30 s", health(), want)
				for range 100 {
					time.Sleep(time.Second)
					if m.Health().State == status.ClusterReady {
						t.Fatal("it shows as ready while the fault lasts")
					}
				}
				s.set(mood{})
				time.Sleep(probeTimeout + 5*time.Second)
				expectStart(t, "once it has healed", health(), "ready [] <nil>")
			})
		}
	}
}

func TestProbesOfAHealthyClusterStayFew(t *testing.T) {
	for readyz, want := range map[int]int{0: 3, 403: 6, 404: 6} {
		withMonitor(t, mood{readyz: readyz}, func(t *testing.T, m *Monitor, s *fakeServer, _ func() string) {
			before := s.count("")
			time.Sleep(time.Minute)
			if got := s.count("") - before; got != want || m.Health().State != status.ClusterReady {
				t.Errorf("where /readyz gives %d: %s after %d requests a minute, want %d", readyz, m.Health().State, got, want)
			}
		})
	}
}

func TestTheNamesOfFailedChecksAreFewAndPlain(t *testing.T) {
	var many strings.Builder
	for i := range 100 {
		fmt.Fprintf(&many, "[-]poststarthook/%d failed: reason withheld\n", i/2)
	}
	for report, want := range map[string]string{
		"<html>":                "[readyz]",
		"[-]\x1b[2J\xff failed": "[readyz]",
		many.String():           "[poststarthook/0 poststarthook/1 poststarthook/2 poststarthook/3]",
	} {
		expectStart(t, "checks", fmt.Sprint(failureOf(report).checks), want)
	}
}

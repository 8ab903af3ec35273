package statusview

import (
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/status"
)

func TestReplicasAddUpAndTheWorseStateCounts(t *testing.T) {
	replica := func(name string, cacheBytes int64, change func(*status.Cluster)) status.Replica {
		c := status.Cluster{
			Name: "prod", State: status.ClusterReady, Mode: "cache", Server: "https://prod", Balance: status.Balance{Watches: 1},
			Streams:   []status.Stream{{Resource: "pods", APIVersion: "v1", State: status.StreamLive}},
			Consumers: []status.Consumer{{User: "alice", Resource: "pods", Source: "cache", Reason: "shared"}},
			Unshared:  []status.Unshared{{Resource: "secrets", Reason: "no-cache", Requests: 2}},
			Reviews:   []status.Reviews{{Cause: "read", PerMinute: 1, Total: 3}},
			Queues:    []status.Queue{{Work: status.WorkList, Running: 1, Refused: 2}},
			Shims:     []status.Shim{{Endpoint: "/version", Answers: 4}},
			Premises:  []status.Premise{{Name: status.RBACOnly, State: status.PremiseShown}},
			Tokens:    []status.Token{{ID: "0a"}},
		}
		change(&c)
		report := &status.Report{Version: "v" + name, CacheBytes: cacheBytes, MaxCacheBytes: 100, Clusters: []status.Cluster{c}}
		return status.Replica{Name: name, Report: report}
	}
	report := merge([]status.Replica{
		replica("a", 5, func(*status.Cluster) {}),
		replica("b", 95, func(c *status.Cluster) {
			c.State, c.LastError = status.ClusterDown, &status.Fault{Kind: "dns", Cause: "no such host"}
			c.Premises[0].State = status.PremiseFailed
		}),
		{Name: "c", Error: "it is off"},
	})
	printAll := func(filter Filter) string {
		view, err := filter.Apply(report)
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		if _, err := Print(&out, view, nil, 0); err != nil {
			t.Fatal(err)
		}
		return strings.Join(strings.Fields(printSummary(t, filter, report)+out.String()), " ")
	}
	got := printAll(Filter{})
	for _, want := range []string{
		"va and vb, up 0s, 2 of 3 replicas", "replica c doesn't answer; cluster prod is down on b",
		"! Memory", "100B of 200B, and is fullest on b, at 95%", "c - - - - - it is off", "prod down cache 2 2 ",
		"MESSAGE b prod cluster now dns", "a prod pods v1", "b prod pods v1", "prod alice pods <all> cache shared 2 0",
		"secrets no-cache 4 ", "read 2 6 ", "list 2 0 <none> 4 ", "/version 8 ", "rbac-only failed",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
	if strings.Count(got, "prod 0a") != 1 {
		t.Errorf("want one row for the token in %s", got)
	}
	if got := printAll(Filter{Unhealthy: true}); strings.Contains(got, "pods v1") || !strings.Contains(got, "MESSAGE c - ") {
		t.Errorf("the unhealthy: %s", got)
	}
}

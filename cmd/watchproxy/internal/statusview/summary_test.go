package statusview

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/status"
)

func printSummary(t *testing.T, filter Filter, report status.Report) string {
	view, err := filter.Apply(report)
	var out strings.Builder
	if err == nil {
		err = PrintSummary(&out, view)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTheSummaryAddsUpClustersAndMarksALoss(t *testing.T) {
	now := time.Unix(1e9, 0)
	report := status.Report{
		Version: "v1.2.3", Started: now.Add(-5 * time.Hour), Time: now,
		MemoryBytes: 120 << 20, MaxMemoryBytes: 400 << 20, CacheBytes: 20 << 20, MaxCacheBytes: 200 << 20,
		Clusters: []status.Cluster{{
			Name: "prod", State: status.ClusterReady,
			Balance: status.Balance{
				Watches: 200, UpstreamWatches: 5, Requests: count(0, 100), UpstreamRequests: count(0, 280),
				Bytes: count(0, 500<<20), UpstreamBytes: count(0, 20<<20),
				Added:   status.Latency{{Seconds: 0.0003, Requests: count(9, 9)}, {Seconds: 0.002, Requests: count(1, 1)}},
				Latency: status.Latency{{Seconds: 0.02, Requests: count(0, 10)}},
			},
		}, {
			Name: "edge", State: status.ClusterDown,
			LastError: &status.Fault{Cluster: "edge", Cause: "the connection was refused", Cure: "Check that the API server is running."},
			Balance:   status.Balance{Watches: 1, UpstreamWatches: 2, Requests: count(0, 15), UpstreamRequests: count(0, 11)},
		}},
	}
	const want = `watchproxy v1.2.3, up 5h
! Health    cluster edge is down
  Watches   201 open, 7 at the cluster: 194 spared
! Requests  115 since the start, 291 to the cluster: 176 extra
  Bytes     500MiB since the start, 20MiB from the cluster: 480MiB spared
  Memory    120MiB of 400MiB; the cache has 20MiB of 200MiB
  Delay     adds 0.3ms (p99 2ms) to a forwarded request; answers begin in 20ms
            (p99 20ms)
  Advice    cluster "edge": the connection was refused. Check that the API
            server is running.
`
	if got := printSummary(t, Filter{}, report); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got := printSummary(t, Filter{Clusters: []string{"prod"}}, report); !strings.Contains(got, "all is well: 1 cluster ready") {
		t.Errorf("for prod alone:\n%s", got)
	}
}

func TestTheSummaryStaysShortAndKeepsANameAsText(t *testing.T) {
	c := status.Cluster{Name: "prod", State: status.ClusterReady}
	for i := range 100 {
		c.Consumers = append(c.Consumers, status.Consumer{User: fmt.Sprint("\x1b[2J", i/2), LagSeconds: 60})
	}
	got := printSummary(t, Filter{}, status.Report{Clusters: []status.Cluster{c}})
	if strings.Contains(got, "\x1b") || !strings.Contains(got, "and 47 more") || strings.Count(got, "\n") > 10 {
		t.Errorf("got\n%s", got)
	}
}

func TestTheAdviceIsTheCureOfTheWorstFaultOrElseTheLargestSaving(t *testing.T) {
	c := status.Cluster{Name: "prod", State: status.ClusterReady}
	c.Balance = status.Balance{Requests: count(0, 2000), UpstreamRequests: count(0, 1000), Reviews: count(0, 300)}
	// Each step adds something that outweighs all before it.
	for _, step := range []struct {
		want string
		add  func()
	}{
		{"nothing to change", func() { c.LiveReads = []status.LiveReads{{Resource: "pods", Requests: 99}} }},
		{"fixed costs", func() { c.Balance.Requests.Total = 500 }},
		{"--session-reads pods ", func() { c.LiveReads[0].Requests = 100 }},
		{"--session-reads pods ", func() { c.Unshared = []status.Unshared{{Reason: "table-list", Requests: 900}} }},
		{"200 lists and watches of nodes were not shared. Raise the memory", func() {
			c.Unshared = append(c.Unshared, status.Unshared{Resource: "nodes", Reason: "cache-full", Requests: 200})
		}},
		{"300 requests. Assume it.", func() {
			c.Premises = []status.Premise{{Name: status.RBACOnly, State: status.PremiseFailed, Cost: "Assume it."}}
		}},
		{"same-answers. Nothing is shared.", func() {
			c.Premises = append(c.Premises, status.Premise{Name: status.SameAnswers, State: status.PremiseFailed, Cost: "Nothing is shared."})
		}},
		{"consumer of token 0a a new one", func() { c.Tokens = []status.Token{{ID: "0a", Expiring: true}} }},
		{"have carol send fewer", func() { c.Queues = []status.Queue{{Waiting: 1, BusiestUser: "carol"}} }},
		{"whether dave is short of CPU", func() { c.Consumers = []status.Consumer{{User: "dave", LagSeconds: 60}} }},
		{"whether bob reacts to its own writes", func() { c.WriteLoops = []status.WriteLoop{{User: "bob", Braked: true}} }},
		{"--write-loop=brake", func() { c.WriteLoops[0].Braked = false }},
		{"Raise the limit.", func() { c.Incidents = []status.Incident{{Detail: "Raise the limit."}} }},
		{"The latest.", func() { c.Incidents = append(c.Incidents, status.Incident{Detail: "The latest.", Last: time.Now()}) }},
		{"Start it.", func() { c.Endpoints = []status.Endpoint{{Error: &status.Fault{Cure: "Start it."}}} }},
		{"attach it", func() { c.PassedThrough = &status.PassedThrough{Reason: status.PassNotAttached, Detail: "attach it"} }},
		{"Allow it.", func() { c.Tokens = []status.Token{{LastError: &status.Fault{Cure: "Allow it."}}} }},
		{"Bind the user.", func() { c.State, c.LastError = status.ClusterDegraded, &status.Fault{Cure: "Bind the user."} }},
	} {
		step.add()
		if got := adviceIn(status.Report{Clusters: []status.Cluster{c}}); !strings.Contains(got, step.want) {
			t.Errorf("no %q in %q", step.want, got)
		}
	}
}

func adviceIn(report status.Report) string {
	return advice(report, problems(report), balanceOf(report.Clusters))
}

func TestTheAdviceFitsAProxyThatIsUnusedOrHasReplicas(t *testing.T) {
	idle := []status.Cluster{{State: status.ClusterReady, Balance: status.Balance{UpstreamRequests: count(5, 5)}}}
	read := []status.Cluster{{
		State: status.ClusterReady, Balance: status.Balance{Requests: count(50, 50)},
		LiveReads: []status.LiveReads{{Resource: "pods", Requests: 50}},
	}}
	replica := status.Replica{Report: &status.Report{}}
	broken := []status.ReloadError{{Subject: "config file", Message: "config file a.yaml: line 3"}}
	for want, report := range map[string]status.Report{
		"--cluster-secrets":                  {},
		"status --unhealthy":                 {Clusters: []status.Cluster{{State: status.ClusterLoading}}},
		"has had no request":                 {Clusters: idle},
		"mend config file: a.yaml: line 3":   {Clusters: idle, ReloadErrors: broken},
		"latest writes, --session-reads":     {Clusters: read},
		"stays on one replica":               {Clusters: read, HasPeers: true},
		"on one replica, --session-reads po": {Clusters: read, Replicas: []status.Replica{replica, replica}},
	} {
		if got := adviceIn(report); !strings.Contains(got, want) {
			t.Errorf("no %q in %q", want, got)
		}
	}
}

func TestTheSummaryTellsAnExpiredTokenFromAnExpiringOne(t *testing.T) {
	now := time.Unix(1e9, 0)
	tokens := []status.Token{{ID: "0a", Expiring: true, Expires: now.Add(-time.Minute)}, {ID: "0b", Expiring: true, Expires: now.Add(time.Hour)}}
	report := status.Report{Time: now, Clusters: []status.Cluster{{Name: "prod", State: status.ClusterReady, Tokens: tokens}}}
	if got := Summarize(report)[0].Text; got != "token 0a has expired in prod; token 0b is expiring in prod" {
		t.Errorf("got %q", got)
	}
}

func TestTheSummaryNamesAReplicaOnlyIfItsCacheIsFull(t *testing.T) {
	replica := status.Replica{Name: "a", Report: &status.Report{CacheBytes: 1, MaxCacheBytes: 100}}
	if got := memory(merge([]status.Replica{replica, replica})); got.Warning || !strings.HasSuffix(got.Text, "2B of 200B") {
		t.Errorf("got %+v", got)
	}
}

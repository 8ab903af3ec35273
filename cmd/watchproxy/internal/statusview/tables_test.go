package statusview

import (
	"strings"
	"testing"
	"time"

	"github.com/watchproxy/watchproxy/settings"
	"github.com/watchproxy/watchproxy/status"
)

func render(t *testing.T, filter Filter, names ...string) string {
	now := time.Unix(1e9, 0)
	watch := status.Consumer{User: "alice", Resource: "pods", Source: "cache", Reason: "shared"}
	slow := watch
	slow.LagEvents, slow.LagSeconds = 40, 12
	report, err := filter.Apply(status.Report{Time: now, Clusters: []status.Cluster{{
		Name: "prod", State: status.ClusterReady, Mode: "cache", Server: "https://prod",
		Streams: []status.Stream{
			{Resource: "pods", APIVersion: "v1", Format: "json", State: status.StreamLive, Objects: 3, Bytes: 20 << 10, Consumers: 2, LastContact: now.Add(-5 * time.Second)},
			{Resource: "jobs.batch", APIVersion: "batch/v1", Namespace: "ci", Format: "protobuf", Owned: true, State: status.StreamLoading},
		},
		Queues:       []status.Queue{{Work: status.WorkList, Running: 16, Waiting: 3, BusiestUser: "alice", Refused: 1, LastRefusedUser: "carol"}},
		RBACFollowed: true, Reviews: []status.Reviews{{Cause: "read", Detail: "why", PerMinute: 2, Total: 7}},
		Consumers: []status.Consumer{watch, slow, {User: "bob\n\x1b[2J", Resource: "secrets", Namespace: "ci", Source: "dedicated", Reason: "no-cache"}},
	}, {Name: "quiet", State: status.ClusterReady, Mode: "forward", Server: "https://quiet"}}})
	if err != nil {
		return err.Error()
	}
	var out strings.Builder
	if _, err := Print(&out, report, names, 0); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTablesAlignGroupAndQuote(t *testing.T) {
	const want = `Clusters:
CLUSTER   STATE   MODE      STREAMS   WATCHES   SERVER
prod      ready   cache     2         3         https://prod
quiet     ready   forward   0         0         https://quiet

Streams:
CLUSTER   RESOURCE     VERSION   NAMESPACE   FORMAT     STATE     OBJECTS   BYTES   WATCHES   LAST-CONTACT   RECONNECTS   SHARED
prod      jobs.batch   v1        ci          protobuf   loading   0         0       0         <never>        0            false
prod      pods         v1        <all>       json       live      3         20Ki    2         5s ago         0            true

Consumers:
CLUSTER   USER             RESOURCE   NAMESPACE   SOURCE      REASON     WATCHES   LAG
prod      alice            pods       <all>       cache       shared     2         40 (12s)
prod      "bob\n\x1b[2J"   secrets    ci          dedicated   no-cache   1         0

Queues:
CLUSTER   WORK   RUNNING   WAITING   BUSIEST-USER   REFUSED   LAST-REFUSED-USER
prod      list   16        3         alice          1         carol

Access reviews:
CLUSTER   CAUSE   PER-MINUTE   TOTAL   RBAC-FOLLOWED   DETAIL
prod      read    2            7       true            why
`
	if got := render(t, Filter{}); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestFiltersKeepWhatTheyName(t *testing.T) {
	for _, c := range []struct {
		filter     Filter
		has, lacks string
	}{
		{Filter{Clusters: []string{"quiet"}}, "quiet", "prod"},
		{Filter{Clusters: []string{"typo"}}, `no cluster "typo"`, "CLUSTER"},
		{Filter{Resources: settings.Resources{"*.batch"}}, "jobs.batch", "pods"},
		{Filter{Namespace: "web"}, "pods", "jobs"},
		{Filter{User: "alice"}, "alice", "bob"},
		{Filter{Unhealthy: true}, "loading", "live"},
		{Filter{Unhealthy: true}, "alice", "quiet"},
		{Filter{Unhealthy: true}, "cache   2         3 ", "bob"}, // a cluster's row counts all that it has
	} {
		if got := render(t, c.filter); !strings.Contains(got, c.has) || strings.Contains(got, c.lacks) {
			t.Errorf("%+v: want %q and no %q in\n%s", c.filter, c.has, c.lacks, got)
		}
	}
}

func TestUnhealthyKeepsAReadyClusterWhoseQueueOrEndpointNeedsAttention(t *testing.T) {
	view, err := Filter{Unhealthy: true}.Apply(status.Report{Clusters: []status.Cluster{
		{Name: "busy", State: status.ClusterReady, Queues: []status.Queue{{Work: status.WorkList, Waiting: 3}}},
		{Name: "idle", State: status.ClusterReady, Queues: []status.Queue{{Work: status.WorkList, Running: 1}}},
		{Name: "half", State: status.ClusterReady, Endpoints: []status.Endpoint{
			{URL: "https://a", State: status.EndpointReady, InUse: true},
			{URL: "https://b", State: status.EndpointDown, Error: &status.Fault{Kind: "refused", Cause: "it is off"}},
		}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if _, err := Print(&out, view, nil, 0); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for text, want := range map[string]bool{
		"busy list 0 3": true, "half https://b down false": true, "it is off": true, "idle": false, "https://a": false,
	} {
		if strings.Contains(got, text) != want {
			t.Errorf("%q should be there: %v, in\n%s", text, want, &out)
		}
	}
}

func TestOnATerminalProseGoesBelowItsRowAndNumbersSortByValue(t *testing.T) {
	var view View
	for _, name := range []string{"prod-10", "prod-2"} {
		view.Clusters = append(view.Clusters, status.Cluster{Name: name, Premises: []status.Premise{
			{Name: status.RBACOnly, State: status.PremiseFailed, Detail: "a webhook decides too", Cost: "Each read needs a check of its own."},
		}})
	}
	const want = `CLUSTER   PREMISE     STATE
prod-2    rbac-only   failed
    a webhook decides too. Each read
    needs a check of its own.
prod-10   rbac-only   failed
    a webhook decides too. Each read
    needs a check of its own.
`
	var out strings.Builder
	if _, err := Print(&out, view, []string{"premises"}, 40); err != nil || out.String() != want {
		t.Errorf("%v: got\n%s\nwant\n%s", err, &out, want)
	}
}

func TestAProxyWithNoClusterIsNotSaidToBeWell(t *testing.T) {
	for want, clusters := range map[string][]status.Cluster{
		"No cluster is served.": nil, "Nothing needs attention.": {{State: status.ClusterReady}},
	} {
		if view, err := (Filter{Unhealthy: true}).Apply(status.Report{Clusters: clusters}); err != nil || view.WhyEmpty() != want {
			t.Errorf("%v: got %q, want %q", err, view.WhyEmpty(), want)
		}
	}
}

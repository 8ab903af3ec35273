//go:build failover

package failover_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/assets"
)

// expectAlerts has Prometheus evaluate the shipped rules on a scrape that stays the same for ten minutes.
// It expects so many firing alerts to match the labels.
func expectAlerts(t *testing.T, scrape bed.Metrics, labels string, want int) {
	t.Helper()
	var series []bed.Map
	for line := range strings.Lines(string(scrape)) {
		if end := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, "watchproxy_") {
			series = append(series, bed.Map{"series": line[:end], "values": strings.TrimSpace(line[end:]) + "+0x10"})
		}
	}
	testRules(t, bed.Map{"input_series": series, "promql_expr_test": firing(labels, want)})
}

func firing(labels string, want int) []bed.Map {
	return []bed.Map{{
		"expr":      fmt.Sprintf(`count(ALERTS{alertstate="firing",%s}) or vector(0)`, labels),
		"eval_time": "10m", "exp_samples": []bed.Map{{"labels": "{}", "value": want}},
	}}
}

// testRules runs one of promtool's tests, whose samples are a minute apart.
func testRules(t *testing.T, test bed.Map) {
	t.Helper()
	rules, err := filepath.Abs("../../deploy/monitoring/alerts.yaml")
	bed.Check(t, err)
	file, err := json.Marshal(bed.Map{"rule_files": []string{rules}, "tests": []bed.Map{test.With(bed.Map{"interval": "1m"})}})
	bed.Check(t, err)
	bed.Output(t, exec.Command(bed.Tool(t, assets.Promtool), "test", "rules", bed.WriteFile(t, "test.json", file)))
}

func TestAnAlertNamesTheServedClusterUnderPrometheussOwnLabel(t *testing.T) {
	proxy := bed.StartProxy(t, bed.Endpoint{URL: "https://" + bed.FreeAddress(t)})
	var down string
	bed.WaitFor(t, "the cluster is down", true, func() bool {
		down = regexp.MustCompile(`(watchproxy_cluster_state\{.*"down".*) 1`).FindString(string(proxy.Metrics()))
		return down != ""
	})
	series := strings.Replace(strings.TrimSuffix(down, " 1"), `cluster="test"`, `cluster="hub",instance="a"`, 1)
	testRules(t, bed.Map{
		"input_series": []bed.Map{{"series": series, "values": "1+0x10"}},
		"alert_rule_test": []bed.Map{{"eval_time": "10m", "alertname": "WatchproxyClusterDown", "exp_alerts": []bed.Map{{
			"exp_labels": bed.Map{"cluster": "hub", "instance": "a", "upstream": "test", "state": "down", "severity": "critical"},
			"exp_annotations": bed.Map{
				"summary":     "a can't reach cluster test.",
				"description": "Its consumers get 503. `watchproxy status errors` gives the cause and the cure.",
			},
		}}}},
	})
}

func TestAnAlertFiresWhenTheProxyItselfIsDown(t *testing.T) {
	const runs, ends, fails = "1+0x10", "1 1 stale", "1 1 0+0x8"
	replica := func(cluster, instance, info, up string) []bed.Map {
		labels := fmt.Sprintf(`{cluster=%q,job="proxy",instance=%q}`, cluster, instance)
		return []bed.Map{{"series": "watchproxy_build_info" + labels, "values": info}, {"series": "up" + labels, "values": up}}
	}
	running, other := replica("hub", "a", runs, runs), []bed.Map{{"series": `up{job="other",instance="z"}`, "values": fails}}
	for name, c := range map[string]struct {
		series            []bed.Map
		down, replicaDown int
	}{
		"a replica was replaced":         {slices.Concat(running, other, replica("hub", "b", ends, ends)), 0, 0},
		"one replica fails its scrapes":  {slices.Concat(running, replica("hub", "b", ends, fails)), 0, 1},
		"the only one does":              {replica("hub", "a", ends, fails), 1, 1},
		"the pods of one place are gone": {slices.Concat(running, replica("edge", "b", ends, ends)), 1, 0},
		"there never was one":            {other, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			checks := append(firing(`alertname="WatchproxyDown"`, c.down), firing(`alertname="WatchproxyReplicaDown"`, c.replicaDown)...)
			testRules(t, bed.Map{"input_series": c.series, "promql_expr_test": checks})
		})
	}
}

func TestAnAlertWarnsBeforeATokenInUseExpires(t *testing.T) {
	proxy := bed.StartProxy(t, bed.Shared(t).Endpoint)
	proxy.Client(proxy.Issue("--as-proxy")).Get("/version")
	expectAlerts(t, proxy.Metrics(), `alertname=~".+"`, 0)

	proxy.Client(proxy.Issue("--as-proxy", "--duration=8s")).Get("/version")
	bed.WaitFor(t, "expiring tokens", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_issued_token_expiring") })
	expectAlerts(t, proxy.Metrics(), `alertname="WatchproxyTokenExpiring"`, 1)
}

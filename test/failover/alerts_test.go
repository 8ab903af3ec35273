//go:build failover

package failover_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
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
	rules, err := filepath.Abs("../../deploy/monitoring/alerts.yaml")
	bed.Check(t, err)
	check := bed.Map{
		"expr":      fmt.Sprintf(`count(ALERTS{alertstate="firing",%s}) or vector(0)`, labels),
		"eval_time": "10m", "exp_samples": []bed.Map{{"labels": "{}", "value": want}},
	}
	file, err := json.Marshal(bed.Map{
		"rule_files": []string{rules},
		"tests":      []bed.Map{{"interval": "1m", "input_series": series, "promql_expr_test": []bed.Map{check}}},
	})
	bed.Check(t, err)
	bed.Output(t, exec.Command(bed.Tool(t, assets.Promtool), "test", "rules", bed.WriteFile(t, "test.json", file)))
}

func TestAnAlertWarnsBeforeATokenInUseExpires(t *testing.T) {
	proxy := bed.StartProxy(t, bed.Shared(t).Endpoint)
	proxy.Client(proxy.Issue("--as-proxy")).Get("/version")
	expectAlerts(t, proxy.Metrics(), `alertname=~".+"`, 0)

	proxy.Client(proxy.Issue("--as-proxy", "--duration=8s")).Get("/version")
	bed.WaitFor(t, "expiring tokens", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_issued_token_expiring") })
	expectAlerts(t, proxy.Metrics(), `alertname="WatchproxyTokenExpiring"`, 1)
}

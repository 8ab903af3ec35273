package deploy

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/watchproxy/watchproxy/test/bed"
	"github.com/watchproxy/watchproxy/test/bed/relay"
)

// query is a PromQL expression, and the text that quotes its labels.
type query struct{ expr, text string }

func shippedQueries(t *testing.T) (queries []query) {
	type alerts struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	for _, rule := range decode[alerts](t, read(t, root+"/deploy/monitoring/alerts.yaml")).Groups[0].Rules {
		queries = append(queries, query{rule.Expr, rule.Annotations.Summary + rule.Annotations.Description})
	}
	dashboard := decode[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}](t, read(t, root+"/deploy/monitoring/dashboard.json"))
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, query{expr: variable.Query})
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{target.Expr, target.LegendFormat})
		}
	}
	return queries
}

var (
	// A name with an underscore is a metric's, unless a call's bracket follows or it is a variable.
	selector    = regexp.MustCompile(`\b([a-z]+_\w+)(\(|\{[^}]*\})?`)
	matcher     = regexp.MustCompile(`(\w+)(=~?|!=)("[^"]*")`)
	ambiguous   = regexp.MustCompile(`\bcluster(=|\)|, resource| ?\}\})`)
	labelsInUse = regexp.MustCompile(`(?:by|on) \(([^)]*)\)|\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

// check looks for a series that each selector picks, and that has the labels which the query uses.
func (q query) check(scraped []string) error {
	if ambiguous.MatchString(q.expr + q.text) {
		return fmt.Errorf("%s takes the label cluster for the proxy's, but it may be Prometheus's own", q.expr)
	}
	selectors := slices.DeleteFunc(selector.FindAllStringSubmatch(q.expr, -1), func(s []string) bool { return s[2] == "(" })
	if len(selectors) == 0 {
		return fmt.Errorf("%s names no metric", q.expr)
	}
	var used []string
	for _, use := range labelsInUse.FindAllStringSubmatch(q.expr+q.text, -1) {
		for label := range strings.SplitSeq(strings.Join(use[1:], ""), ", ") {
			// These only keep apart the proxies of several places, and Prometheus may or may not add them.
			if isPlace := use[1] == "cluster, namespace, job" && label != "job"; !isPlace {
				used = append(used, label+"=")
			}
		}
	}
	for _, s := range selectors {
		want := used
		used = nil // in these queries, the result's labels are those of the first metric
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			if m[2] == "=" {
				want = append(want, m[0])
			} else {
				want = append(want, m[1]+"=")
			}
		}
		if !slices.ContainsFunc(scraped, func(line string) bool { return isSeries(line, s[1], want) }) {
			return fmt.Errorf("no series of %s has %q, for %s", s[1], want, q.expr)
		}
	}
	return nil
}

func isSeries(line, metric string, labels []string) bool {
	end := strings.IndexAny(line, "{ ")
	if end < 0 || line[:end] != metric {
		return false
	}
	// Prometheus adds these two.
	has := ",job=,instance=," + line[end+1:]
	return !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(has, ","+label) })
}

func passedThroughMetrics(t *testing.T) bed.Metrics {
	cluster := bed.Shared(t)
	admin := cluster.Client(bed.Admin)
	namespace := admin.NewNamespace()
	admin.Create(bed.Secrets(namespace), bed.ArgoSecret(t, "prod", cluster.URL, bed.ArgoConfig(cluster.Endpoint, bed.Reader)))
	return bed.StartProxy(t, cluster.Endpoint, "--cluster-secrets="+namespace, "--connect-listen=127.0.0.1:0", "--connect-others").Metrics()
}

// A series exists only once something has happened, so this makes each of those things happen.
func TestAlertsAndDashboardNameOnlySeriesThatTheProxyServes(t *testing.T) {
	t.Parallel()
	cluster := bed.Shared(t)
	requests := relay.StartHTTP(t, cluster.Endpoint, relay.HTTPOptions{})
	link := relay.StartTCP(t, requests.Endpoint)
	requests.Use(relay.Answer(relay.Path("/readyz"), http.StatusInternalServerError))
	proxy := bed.StartProxy(t, link.Endpoint, "--endpoint="+link.URL, "--max-staleness=1s", "--max-backoff=100ms", "--write-loop=brake", "--write-loop-object-limit=2")
	var unready bed.Metrics
	bed.WaitFor(t, "failed checks", 1, func() float64 {
		unready = proxy.Metrics()
		return unready.Sum("watchproxy_cluster_failed_check")
	})
	requests.Use()
	bed.WaitFor(t, "clusters that are up", 1, func() float64 { return proxy.Metrics().Sum("watchproxy_cluster_up") })
	client, path := proxy.Client(bed.Admin), bed.ConfigMaps(cluster.Client(bed.Admin).NewNamespace())

	watch := expectSource(t, client, path, "cache")
	client.Create(path, bed.ConfigMap("a", "1"))
	watch.Expect(bed.Added, "a")
	bed.WaitFor(t, "the answer to a write loop", http.StatusTooManyRequests, func() int {
		return client.Do(http.MethodPut, path+"/a", bed.ConfigMap("a", bed.UniqueName("value"))).Code
	})
	proxy.Client(proxy.Issue("--as-proxy")).Get("/version")
	healthy := proxy.Metrics() + passedThroughMetrics(t)
	link.Refuse()

	queries := shippedQueries(t)
	var scraped []string
	bed.Eventually(t, func() error {
		scraped = strings.Split(string(unready+healthy+proxy.Metrics()), "\n")
		for _, q := range queries {
			if err := q.check(scraped); err != nil {
				return err
			}
		}
		return nil
	})
	for _, wrong := range []query{
		{expr: `rate(watchproxy_request_total[5m])`},
		{expr: `watchproxy_streams{state="dead"}`},
		{expr: `sum by (resource) (watchproxy_consumers)`},
		{expr: `watchproxy_cache_bytes`, text: "{{ $labels.upstream }}"},
		{expr: `watchproxy_cluster_up`, text: "{{ $labels.cluster }}"},
	} {
		if wrong.check(scraped) == nil {
			t.Errorf("the check accepts %v", wrong)
		}
	}
}

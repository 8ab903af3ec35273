package admin

import (
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchproxy/watchproxy/internal/source"
	"github.com/watchproxy/watchproxy/status"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	buildInfo         = describe("watchproxy_build_info", "Always 1; the labels name the release.", "version", "goversion")
	certificateExpiry = describe("watchproxy_certificate_expiry_timestamp_seconds", "When the serving certificate expires, in Unix time.")
	certificateValid  = describe("watchproxy_certificate_valid", "1 if the serving certificate is in date, and for one of --tls-host.")
	cacheBytes        = describe("watchproxy_cache_bytes", "The memory that --max-cache-bytes counts.")
	cacheLimitBytes   = describe("watchproxy_cache_limit_bytes", "The value of --max-cache-bytes.")
	reloadErrors      = describe("watchproxy_reload_errors", "Changes to the proxy's files that are not in effect.")

	clusterUp      = describe("watchproxy_cluster_up", "1 if the cluster answers, and does not fail its /readyz.", "cluster")
	clusterState   = describe("watchproxy_cluster_state", "1 for the state that the cluster is in, 0 for the others.", "cluster", "state")
	eventsReceived = describe("watchproxy_events_received_total", "Watch events from upstream.", "cluster")
	eventsSent     = describe("watchproxy_events_sent_total", "Watch events to consumers.", "cluster")
	consumers      = describe("watchproxy_consumers", "Consumers' open shared and dedicated watches.", "cluster", "source")
	consumerLag    = describe("watchproxy_consumer_lag_seconds", "How far the slowest consumer is behind its stream.", "cluster")
	activeLoops    = describe("watchproxy_write_loops_active", "Write loops that are going on.", "cluster")

	askedWatches     = describe("watchproxy_open_watches", "Consumers' open watches, forwarded ones too.", "cluster")
	upstreamWatches  = describe("watchproxy_upstream_open_watches", "All watches that are open upstream.", "cluster")
	upstreamRequests = describe("watchproxy_upstream_requests_total", "All requests to a cluster.", "cluster", "purpose")
	upstreamBytes    = describe("watchproxy_upstream_bytes_total", "The bodies of the cluster's answers.", "cluster")
	sentBytes        = describe("watchproxy_sent_bytes_total", "The bodies of the answers to consumers.", "cluster")

	tokenExpiry = describe("watchproxy_issued_token_expiry_timestamp_seconds",
		"When an issued token that is in use expires, in Unix time.", "cluster", "id")
	tokenExpiring = describe("watchproxy_issued_token_expiring",
		"1 in the last quarter of its life, or the last 14 days if that is shorter.", "cluster", "id")

	failedCheck   = describe("watchproxy_cluster_failed_check", "1 for each check that /readyz fails.", "cluster", "check")
	endpointReady = describe("watchproxy_endpoint_ready", "1 if the endpoint could take requests.", "cluster", "url")
	endpointInUse = describe("watchproxy_endpoint_in_use", "1 for the endpoint that gets them.", "cluster", "url")

	passedThrough = describe("watchproxy_cluster_passed_through", "1 while CONNECT relays a cluster's connections unread.", "cluster", "reason")

	queueRunning = describe("watchproxy_queue_running", "Costly work that has its turn.", "cluster", "work")
	queueWaiting = describe("watchproxy_queue_waiting", "Requests that are waiting for their turn.", "cluster", "work")
	queueRefused = describe("watchproxy_queue_refused_total", "Requests that got no turn.", "cluster", "work")

	streams      = describe("watchproxy_streams", "Shared upstream watches, by state.", "cluster", "resource", "state")
	objects      = describe("watchproxy_stream_objects", "Objects that a resource's streams hold.", "cluster", "resource")
	objectBytes  = describe("watchproxy_stream_bytes", "The size of those objects.", "cluster", "resource")
	historyBytes = describe("watchproxy_stream_history_bytes", "The size of the events that are kept for resumes.", "cluster", "resource")
	lastContact  = describe("watchproxy_stream_last_contact_seconds", "Seconds since upstream was last heard, for the quietest of a resource's streams.", "cluster", "resource")
)

// gauges reads its values from the status report at each scrape, so a series goes when its cluster or stream does.
type gauges struct {
	report            func() status.Report
	certificateExpiry func() time.Time
	certificateValid  func() bool
}

// Describe sends nothing, which registers the collector without a fixed set of series.
func (gauges) Describe(chan<- *prometheus.Desc) {}

func (g gauges) Collect(metrics chan<- prometheus.Metric) {
	out, report := samples(metrics), g.report()
	out.gauge(buildInfo, 1, report.Version, runtime.Version())
	out.gauge(certificateExpiry, float64(g.certificateExpiry().Unix()))
	out.gauge(certificateValid, oneIf(g.certificateValid()))
	out.gauge(cacheBytes, float64(report.CacheBytes))
	out.gauge(cacheLimitBytes, float64(report.MaxCacheBytes))
	out.gauge(reloadErrors, float64(len(report.ReloadErrors)))
	for _, cluster := range report.Clusters {
		out.cluster(cluster)
		out.balance(cluster.Name, cluster.Balance)
		out.streams(cluster, report.Time)
	}
}

type samples chan<- prometheus.Metric

func (out samples) cluster(c status.Cluster) {
	out.gauge(clusterUp, oneIf(c.IsUp()), c.Name)
	for _, check := range c.FailedChecks {
		out.gauge(failedCheck, 1, c.Name, check)
	}
	if c.PassedThrough != nil {
		out.gauge(passedThrough, 1, c.Name, string(c.PassedThrough.Reason))
	}
	for _, endpoint := range c.Endpoints {
		out.gauge(endpointReady, oneIf(endpoint.State == status.EndpointReady), c.Name, endpoint.URL)
		out.gauge(endpointInUse, oneIf(endpoint.InUse), c.Name, endpoint.URL)
	}
	for _, state := range []status.ClusterState{status.ClusterLoading, status.ClusterReady, status.ClusterDegraded, status.ClusterDown} {
		out.gauge(clusterState, oneIf(c.State == state), c.Name, string(state))
	}
	out.send(eventsReceived, prometheus.CounterValue, float64(c.EventsReceived), c.Name)
	out.send(eventsSent, prometheus.CounterValue, float64(c.EventsSent), c.Name)
	out.gauge(activeLoops, float64(len(c.WriteLoops)), c.Name)
	for _, token := range c.Tokens {
		out.gauge(tokenExpiry, float64(token.Expires.Unix()), c.Name, token.ID)
		out.gauge(tokenExpiring, oneIf(token.Expiring), c.Name, token.ID)
	}
	for _, queue := range c.Queues {
		out.gauge(queueRunning, float64(queue.Running), c.Name, string(queue.Work))
		out.gauge(queueWaiting, float64(queue.Waiting), c.Name, string(queue.Work))
		out.send(queueRefused, prometheus.CounterValue, float64(queue.Refused), c.Name, string(queue.Work))
	}

	bySource, lag := map[string]float64{string(source.Cache): 0, string(source.Dedicated): 0}, 0.0
	for _, consumer := range c.Consumers {
		if _, isCounted := bySource[consumer.Source]; isCounted { // forwarded ones are only in watchproxy_open_watches
			bySource[consumer.Source]++
		}
		lag = max(lag, consumer.LagSeconds)
	}
	for name, count := range bySource {
		out.gauge(consumers, count, c.Name, name)
	}
	out.gauge(consumerLag, lag, c.Name)
}

func (out samples) balance(cluster string, b status.Balance) {
	out.gauge(askedWatches, float64(b.Watches), cluster)
	out.gauge(upstreamWatches, float64(b.UpstreamWatches), cluster)
	out.send(sentBytes, prometheus.CounterValue, float64(b.Bytes.Total), cluster)
	out.send(upstreamBytes, prometheus.CounterValue, float64(b.UpstreamBytes.Total), cluster)
	for purpose, count := range map[string]status.Count{"consumer": b.ForConsumers, "review": b.Reviews, "own": b.Own} {
		out.send(upstreamRequests, prometheus.CounterValue, float64(count.Total), cluster, purpose)
	}
}

// resourceTotal adds up the streams of one resource. Namespaces and prefixes are no labels, since nothing bounds them.
type resourceTotal struct {
	states                  map[status.StreamState]float64
	objects, bytes, history float64
	silence                 time.Duration
}

func (out samples) streams(c status.Cluster, now time.Time) {
	totals := map[string]*resourceTotal{}
	for _, stream := range c.Streams {
		resource := stream.Resource
		if stream.ResourceVersion == "" {
			resource = "" // until the cluster has served it, a consumer may have made the name up
		}
		total := totals[resource]
		if total == nil {
			total = &resourceTotal{states: map[status.StreamState]float64{}}
			totals[resource] = total
		}
		total.states[stream.State]++
		total.objects += float64(stream.Objects)
		total.bytes += float64(stream.Bytes)
		total.history += float64(stream.HistoryBytes)
		if !stream.LastContact.IsZero() {
			total.silence = max(total.silence, now.Sub(stream.LastContact))
		}
	}
	for resource, total := range totals {
		for state, count := range total.states {
			out.gauge(streams, count, c.Name, resource, string(state))
		}
		if resource != "" {
			out.gauge(objects, total.objects, c.Name, resource)
			out.gauge(objectBytes, total.bytes, c.Name, resource)
			out.gauge(historyBytes, total.history, c.Name, resource)
			out.gauge(lastContact, total.silence.Seconds(), c.Name, resource)
		}
	}
}

func (out samples) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out.send(desc, prometheus.GaugeValue, value, labels...)
}

func (out samples) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	out <- metric
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

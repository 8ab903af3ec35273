// Package metrics holds the counters that the proxy updates as it works.
// Gauges are read from the status report, by the admin endpoints.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
)

// Metrics is a set of counters, each labelled by cluster first. No label takes a value
// that a consumer can make up: resources appear only once the cluster has served them.
type Metrics struct {
	Requests        *prometheus.CounterVec
	RequestDuration *prometheus.HistogramVec
	WatchesEnded    *prometheus.CounterVec
	UpstreamLists   *prometheus.CounterVec
	UpstreamWatches *prometheus.CounterVec
	Resets          *prometheus.CounterVec
	AccessReviews   *prometheus.CounterVec
	ShimAnswers     *prometheus.CounterVec
	WriteLoops      *prometheus.CounterVec
	WritesBraked    *prometheus.CounterVec
	Panics          *prometheus.CounterVec

	all []*prometheus.MetricVec
}

// New returns counters that nothing reads until the set is registered.
func New() *Metrics {
	m := &Metrics{}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		labels = append([]string{"cluster"}, labels...)
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		m.all = append(m.all, vec.MetricVec)
		return vec
	}
	m.Requests = counter("watchproxy_requests_total",
		"Requests, by who answered them and why.", "verb", "source", "reason", "code")
	m.WatchesEnded = counter("watchproxy_watches_ended_total",
		"Consumers' watches that ended, by cause.", "cause")
	m.UpstreamLists = counter("watchproxy_upstream_lists_total",
		"Complete lists that streams made upstream, by cause.", "cause")
	m.UpstreamWatches = counter("watchproxy_upstream_watches_total",
		"Watches that were opened upstream: shared, replay or dedicated.", "kind")
	m.Resets = counter("watchproxy_stream_resets_total",
		"Times that a stream found its history wrong and ended its watchers: drift, rewind or content.",
		"resource", "cause")
	m.AccessReviews = counter("watchproxy_access_reviews_total",
		"Requests that access checks sent upstream, by result and cause.", "result", "cause")
	m.ShimAnswers = counter("watchproxy_shim_answers_total",
		"Answers that were filled in or filtered.", "endpoint")
	m.WriteLoops = counter("watchproxy_write_loops_total",
		"Write loops that began.", "resource")
	m.WritesBraked = counter("watchproxy_writes_braked_total",
		"Writes refused with 429 to brake a loop.", "resource")
	m.Panics = counter("watchproxy_panics_total",
		"Panics, each of which ended one request or stream.")
	m.RequestDuration = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "watchproxy_request_duration_seconds",
		Help:    "Time until the headers of an answer were sent.",
		Buckets: []float64{.001, .005, .025, .1, .5, 2, 10, 60},
	}, []string{"cluster", "verb", "source"})
	m.all = append(m.all, m.RequestDuration.MetricVec)
	return m
}

// Forget drops the series of a cluster that is no longer served.
func (m *Metrics) Forget(cluster string) {
	for _, vec := range m.all {
		vec.DeletePartialMatch(prometheus.Labels{"cluster": cluster})
	}
}

// Describe and Collect make the set one prometheus.Collector, which a registry takes whole or not at all.
func (m *Metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, vec := range m.all {
		vec.Describe(descriptions)
	}
}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(samples chan<- prometheus.Metric) {
	for _, vec := range m.all {
		vec.Collect(samples)
	}
}

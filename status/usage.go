package status

// Count is one quantity over two periods.
type Count struct {
	// Minute is the last 55 to 60 seconds.
	Minute uint64 `json:"minute"`
	Total  uint64 `json:"total"`
}

// Balance sets what a cluster's consumers asked of the proxy against all that the proxy asked of the cluster.
type Balance struct {
	// Watches are the consumers' open ones, however they are served. Bytes are those of the answers' bodies.
	Watches  int   `json:"watches"`
	Requests Count `json:"requests"`
	Bytes    Count `json:"bytes"`

	UpstreamWatches  int   `json:"upstreamWatches"`
	UpstreamRequests Count `json:"upstreamRequests"`
	UpstreamBytes    Count `json:"upstreamBytes"`

	// These three add up to UpstreamRequests. ForConsumers are forwarded requests and dedicated watches, Reviews are
	// access checks and lookups of names, and Own are those for streams, probes, discovery and following RBAC.
	ForConsumers Count `json:"forConsumers"`
	Reviews      Count `json:"reviews"`
	Own          Count `json:"own"`

	// Latency and Added are those of all rows of Usage.
	Latency Latency `json:"latency,omitempty"`
	Added   Latency `json:"added,omitempty"`
}

// Usage is what one user has asked for, with one user agent.
type Usage struct {
	// User is "<unidentified>" for credentials that the cluster has not accepted,
	// and "<others>" for the sum of those that have no row.
	User      string `json:"user"`
	UserAgent string `json:"userAgent,omitempty"`
	Watches   int    `json:"watches"`
	Requests  Count  `json:"requests"`
	// Cached are the requests that the cache answered.
	Cached Count `json:"cached"`
	Bytes  Count `json:"bytes"`
	// Events leaves out those of forwarded watches, which the proxy doesn't parse.
	Events Count `json:"events"`
	// Load counts a request, 10 events and 100 KiB each as one.
	Load Count `json:"load"`
	// Upstream are the requests that were sent to the cluster as this user, and Causes says why, the commonest first.
	Upstream Count   `json:"upstream"`
	Causes   []Cause `json:"causes"`
	// Overhead is this row's share of the requests that the proxy sent for nobody in particular, as for its streams.
	// Over all rows, it and Upstream add up to what the cluster got.
	Overhead Count `json:"overhead"`
	// Latency is the time until an answer's headers. Added is, for forwarded requests, the part of it that was not
	// spent waiting for the cluster's answer.
	Latency Latency `json:"latency,omitempty"`
	Added   Latency `json:"added,omitempty"`
}

// Cause counts the requests that went upstream for one reason.
type Cause struct {
	// Reason is "review", "dedicated" for a shared watch that had to leave its stream, or an X-Watchproxy-Reason.
	Reason   string `json:"reason"`
	Requests Count  `json:"requests"`
}

package settings

const (
	// cachePercent of Go's memory limit is the cache's, and heldPercent that of all that is held.
	// The rest is room for the garbage collector.
	cachePercent, heldPercent = 40, 80
	// processBytes is what the process holds with no cluster and no consumer, and its pools of free buffers.
	processBytes = 12 << 20
	// minRequestPercent is left to requests however large the cache is made.
	minRequestPercent = 10
	// limitPerStream lets streams' own goroutines and buffers take half of the cache.
	limitPerStream = 200 << 10
)

// Within returns p with the cache, the streams and the requests sized for a memory limit, as GOMEMLIMIT gives one.
func (p Proxy) Within(limit int64) Proxy {
	p.MaxCacheBytes = max(limit/100*cachePercent, 1)
	p.MaxStreams = int(max(1, min(int64(p.MaxStreams), limit/limitPerStream)))
	return p.WithRestForRequests(limit)
}

// WithRestForRequests returns p with MaxRequestBytes at what its MaxCacheBytes leaves of a memory limit.
func (p Proxy) WithRestForRequests(limit int64) Proxy {
	p.MaxRequestBytes = max(limit/100*heldPercent-processBytes-p.MaxCacheBytes, limit/100*minRequestPercent, 1)
	return p
}

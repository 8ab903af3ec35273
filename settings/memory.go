package settings

const (
	// cachePercent of Go's memory limit is the cache's, and heldPercent that of all that is held.
	// The rest is room for the garbage collector.
	cachePercent, heldPercent = 40, 80
	// minGarbageBytes is the least of that room. With less the collector falls behind in a burst, and passes its limit.
	minGarbageBytes = 24 << 20
	// processBytes is what the process holds with no cluster and no consumer, and its pools of free buffers.
	processBytes = 12 << 20
	// minRequestPercent is left to requests however large the cache is made.
	minRequestPercent = 10
	// limitPerStream lets streams' own goroutines and buffers take half of the cache.
	limitPerStream = 200 << 10
)

// Within returns p with the cache, the streams and the requests sized for a memory limit, as GOMEMLIMIT gives one.
func (p Proxy) Within(limit int64) Proxy {
	p.MaxCacheBytes = max(heldWithin(limit)-limit/100*(heldPercent-cachePercent), 1)
	p.MaxStreams = int(max(1, min(int64(p.MaxStreams), limit/limitPerStream)))
	return p.WithRestForRequests(limit)
}

// WithRestForRequests returns p with MaxRequestBytes at what its MaxCacheBytes leaves of a memory limit.
func (p Proxy) WithRestForRequests(limit int64) Proxy {
	p.MaxRequestBytes = max(heldWithin(limit)-processBytes-p.MaxCacheBytes, limit/100*minRequestPercent, 1)
	return p
}

func heldWithin(limit int64) int64 {
	return min(limit/100*heldPercent, max(limit-minGarbageBytes, limit/100*60))
}

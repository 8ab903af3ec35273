package usage

import (
	"math"

	"github.com/watchproxy/watchproxy/status"
)

// shareOverhead gives each row its part of the upstream requests that are nobody's.
// Without it, a consumer that the cache answers would look free, whatever its streams cost the cluster.
func shareOverhead(rows []status.Usage, upstream status.Count) {
	share(rows, upstream, func(c *status.Count) *uint64 { return &c.Minute })
	share(rows, upstream, func(c *status.Count) *uint64 { return &c.Total })
}

// share goes by the rows' use of the cache or, if none uses it, by their requests.
func share(rows []status.Usage, upstream status.Count, period func(*status.Count) *uint64) {
	var booked, cacheUse, requests uint64
	cacheUseOf := func(u *status.Usage) uint64 { return *period(&u.Cached) + uint64(u.Watches) }
	for i := range rows {
		booked += *period(&rows[i].Upstream)
		cacheUse += cacheUseOf(&rows[i])
		requests += *period(&rows[i].Requests)
	}
	weightOf, weights := cacheUseOf, cacheUse
	if cacheUse == 0 {
		weightOf, weights = func(u *status.Usage) uint64 { return *period(&u.Requests) }, requests
	}
	// Each part is taken from what is left, so that rounding loses nothing.
	left := *period(&upstream) - min(booked, *period(&upstream))
	for i := 0; weights > 0; i++ {
		weight := weightOf(&rows[i])
		part := uint64(math.Round(float64(left) * float64(weight) / float64(weights)))
		*period(&rows[i].Overhead), left, weights = part, left-part, weights-weight
	}
}

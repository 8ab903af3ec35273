package usage

import (
	"time"

	"github.com/watchproxy/watchproxy/status"
)

// The bounds of a histogram are these tenths of each power of ten, so a percentile is at most half too high.
var boundTenths = [...]time.Duration{10, 15, 20, 30, 50, 70}

const quickestBound, slowestBound = 100 * time.Microsecond, 1000 * time.Second

func boundOf(took time.Duration) time.Duration {
	for power := quickestBound; power < slowestBound; power *= 10 {
		for _, tenths := range boundTenths {
			if bound := power / 10 * tenths; took <= bound {
				return bound
			}
		}
	}
	return slowestBound
}

func histogram(buckets tallies[time.Duration]) (latency status.Latency) {
	for _, b := range buckets {
		latency = append(latency, status.Bucket{Seconds: b.key.Seconds(), Requests: b.count(b.total)})
	}
	return latency
}

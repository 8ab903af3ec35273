package status

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Latency is a histogram, so that it can be added up. It has only the buckets that are in use, the quickest first.
type Latency []Bucket

// Bucket counts the requests that took up to Seconds, and too long for the bucket before.
type Bucket struct {
	Seconds  float64 `json:"seconds"`
	Requests Count   `json:"requests"`
}

// Plus returns the histogram of the requests of both.
func (l Latency) Plus(other Latency) Latency {
	sum := Combine(slices.Concat(l, other), func(b Bucket) float64 { return b.Seconds }, func(a, b Bucket) Bucket {
		return Bucket{Seconds: a.Seconds, Requests: a.Requests.Plus(b.Requests)}
	})
	slices.SortFunc(sum, func(a, b Bucket) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return sum
}

// Percentile returns the time within which that percentage of the requests of a period were answered.
// It is zero if there were none.
func (l Latency) Percentile(percent uint64, period func(Count) uint64) time.Duration {
	var all, quicker uint64
	for _, b := range l {
		all += period(b.Requests)
	}
	for _, b := range l {
		if quicker += period(b.Requests); quicker > 0 && 100*quicker >= percent*all {
			return time.Duration(math.Round(b.Seconds * float64(time.Second)))
		}
	}
	return 0
}

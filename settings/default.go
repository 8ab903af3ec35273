package settings

import "reflect"

// OrDefault returns the defaults if p is wholly zero, and else p. A single zero keeps its own meaning.
func (p Proxy) OrDefault() Proxy { return orDefault(p, DefaultProxy()) }

// OrDefault returns the defaults if c is wholly zero. Otherwise it returns c, with the defaults
// for Streams and for Shim where those are wholly zero. A single zero keeps its own meaning.
func (c Cluster) OrDefault() Cluster {
	defaults := DefaultCluster()
	c = orDefault(c, defaults)
	c.Streams = orDefault(c.Streams, defaults.Streams)
	c.Shim = orDefault(c.Shim, defaults.Shim)
	return c
}

func orDefault[T any](value, defaults T) T {
	if reflect.ValueOf(value).IsZero() {
		return defaults
	}
	return value
}

//go:build !race

package bed

// Race reports whether this program, and so the proxy that it builds, has the race detector.
const Race = false

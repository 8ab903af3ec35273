//go:build race

package cache

// The race detector makes a seed some ten times slower, so `make test` runs the full number without it.
const defaultSeeds = 200

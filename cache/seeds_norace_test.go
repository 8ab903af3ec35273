//go:build !race

package cache

const defaultSeeds = 4000

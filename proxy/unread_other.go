//go:build !linux

package proxy

import "time"

// socketUnsentFor is not known here, so lag shows only once a write blocks.
func socketUnsentFor(uintptr) time.Duration { return 0 }

package server

import (
	"context"
	"errors"
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchproxy/watchproxy/cmd/watchproxy/internal/config"
)

const (
	// goPercent of a container's limit is Go's. The rest is the program's own text, and what a collection overshoots.
	// Those need minRestBytes in a small container too: `make soak` has shown up to 56 MiB on a busy machine.
	goPercent, minRestBytes = 80, 60 << 20
	// shortPercent of Go's limit is more than all that is charged for may come to.
	shortPercent = 85
	// memoryInterval is well below the time that a consumer must have stalled for to be cut off.
	memoryInterval = 500 * time.Millisecond
)

// AdoptMemoryLimit gives Go its part of the container's memory limit, unless GOMEMLIMIT is set.
// Call it before the options are resolved, since their defaults follow from Go's limit.
func AdoptMemoryLimit() error { return adoptMemoryLimit(memlimit.FromCgroup) }

func adoptMemoryLimit(container func() (uint64, error)) error {
	if os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	switch limit, err := container(); {
	case err == nil:
		whole := int64(min(limit, math.MaxInt64))
		debug.SetMemoryLimit(max(whole/2, min(whole/100*goPercent, whole-minRestBytes)))
	case !errors.Is(err, memlimit.ErrNoLimit) && !errors.Is(err, memlimit.ErrNoCgroup) &&
		!errors.Is(err, memlimit.ErrCgroupsNotSupported):
		return err
	}
	return nil
}

// memoryInUse returns what Go counts against its limit, and that limit, or zero if there is none.
func memoryInUse() (used, limit int64) {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64()), config.MemoryLimit()
}

// watchMemory has stalled consumers cut off while more is live than has been charged for. Each of them keeps the
// objects that it was being sent, and once the cache has let go of those nothing counts them.
func watchMemory(ctx context.Context, endStalled func() int, log zerolog.Logger) {
	limit := debug.SetMemoryLimit(-1)
	if limit == math.MaxInt64 {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		if live[0].Value.Uint64()+live[1].Value.Uint64() < uint64(limit/100*shortPercent) {
			return
		}
		if count := endStalled(); count > 0 {
			log.Warn().Int("requests", count).Msg("memory is short: cut off consumers that had stopped reading")
		}
	}, memoryInterval)
}

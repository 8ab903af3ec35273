package server

import (
	"context"
	"errors"
	"math"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/rs/zerolog"
)

func TestGoGetsItsPartOfTheContainersLimitUnlessItHasBeenGivenOne(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	unreadable := errors.New("permission denied")
	for name, c := range map[string]struct {
		variable string
		err      error
		want     int64
	}{
		"a container": {"", nil, 8e9}, "GOMEMLIMIT": {"off", nil, math.MaxInt64},
		"no limit": {"", memlimit.ErrNoLimit, math.MaxInt64}, "unreadable": {"", unreadable, math.MaxInt64},
	} {
		debug.SetMemoryLimit(math.MaxInt64)
		t.Setenv("GOMEMLIMIT", c.variable)
		err := adoptMemoryLimit(func() (uint64, error) { return 10e9, c.err })
		if got := debug.SetMemoryLimit(-1); got != c.want || (err != nil) != errors.Is(c.err, unreadable) {
			t.Errorf("%s: the limit is %d, with the error %v", name, got, err)
		}
	}
	t.Setenv("GOMEMLIMIT", "")
	_ = adoptMemoryLimit(func() (uint64, error) { return 128 << 20, nil })
	if got := debug.SetMemoryLimit(-1); got != 68<<20 {
		t.Errorf("in a small container the limit is %d", got)
	}
}

func TestStalledConsumersAreCutOffOnlyWhileMemoryIsShort(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	held := make([]byte, 64<<20)
	runtime.GC()
	for limit, want := range map[int64]bool{math.MaxInt64: false, 1 << 30: false, 72 << 20: true} {
		debug.SetMemoryLimit(limit)
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			got := false
			watchMemory(ctx, func() int { got = true; return 1 }, zerolog.Nop())
			if got != want {
				t.Errorf("with a limit of %d: %t", limit, got)
			}
		})
	}
	runtime.KeepAlive(held)
}

package bed

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime reads a process's CPU clock, which is exact where /proc counts in ticks.
func CPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	if err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &used); err != nil {
		return 0, fmt.Errorf("read the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(used.Nano()), nil
}

//go:build !linux

package bed

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

// CPUTime asks ps, which prints MINUTES:SECONDS to the hundredth.
func CPUTime(pid int) (time.Duration, error) {
	out, err := exec.Command("ps", "-o", "cputime=", "-p", strconv.Itoa(pid)).Output()
	if err != nil {
		return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	return time.ParseDuration(strings.Replace(strings.TrimSpace(string(out)), ":", "m", 1) + "s")
}

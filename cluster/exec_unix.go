//go:build unix

package cluster

import (
	"os/exec"
	"syscall"
)

// killWithChildren makes a time-out end the plugin's whole process group: most plugins are wrapper scripts.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}

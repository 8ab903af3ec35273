//go:build !unix

package cluster

import "os/exec"

// killWithChildren leaves the default, which ends the plugin alone: there are no process groups here.
func killWithChildren(*exec.Cmd) {}

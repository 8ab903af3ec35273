package main

import "golang.org/x/sys/unix"

// capMemory has the kernel refuse a process more writable memory than this, at which Go's runtime exits.
func capMemory(pid int, bytes uint64) error {
	return unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: bytes, Max: bytes}, nil)
}

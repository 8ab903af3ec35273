//go:build !linux

package main

import "errors"

func capMemory(int, uint64) error { return errors.New("the memory cases need Linux") }

//go:build !linux

package sandbox

import "errors"

func runCommand(string) error { return errors.New("tasks run on Linux only") }

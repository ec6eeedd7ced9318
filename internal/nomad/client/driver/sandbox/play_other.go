//go:build !linux

package sandbox

import "errors"

func play(string) error { return errors.New("tasks run on Linux only") }

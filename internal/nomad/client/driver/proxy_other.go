//go:build !linux

package driver

import "errors"

func become(int, int) error { return errors.New("tasks run on Linux only") }

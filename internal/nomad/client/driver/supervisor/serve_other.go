//go:build !linux

package supervisor

import "errors"

func serve() error { return errors.New("tasks run on Linux only") }

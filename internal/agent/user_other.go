//go:build !linux

package agent

import "muster/internal/config"

// switchUser has nothing to do, since the configuration refuses the user setting on this platform.
func switchUser(*config.Config) error { return nil }

//go:build !linux

package agenttest

import "testing"

// UnmountSecrets does nothing where no task runs.
func UnmountSecrets(testing.TB, string) {}

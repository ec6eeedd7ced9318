//go:build !linux

package resident

// unmapProgram leaves the pages to the system, which has no way to say which of them are unmodified.
func unmapProgram() error { return nil }

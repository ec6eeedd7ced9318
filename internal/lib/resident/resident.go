// Package resident gives back the memory that a process needed only to start.
package resident

import "runtime/debug"

// ReleaseStartup returns the heap's garbage to the system, and on Linux the pages of the program's file. The initialisers
// of all linked packages touch most of that file, and a running agent needs a fraction of it. Call it once:
// the pages that are in use come back at the cost of a page fault each.
func ReleaseStartup() error {
	debug.FreeOSMemory()
	return unmapProgram()
}

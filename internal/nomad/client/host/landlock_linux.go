package host

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// landlockVersion returns the version of the kernel's Landlock ABI, such as v4, or "" if it has none.
func landlockVersion() string {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return ""
	}
	return fmt.Sprint("v", abi)
}

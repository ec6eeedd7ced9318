//go:build unix

package aclcmd

import (
	"os"
	"syscall"
)

// giveToOwner lets the agent read a file that root writes in its directory.
func giveToOwner(file *os.File, dir os.FileInfo) error {
	if os.Geteuid() != 0 {
		return nil
	}
	owner := dir.Sys().(*syscall.Stat_t)
	return file.Chown(int(owner.Uid), int(owner.Gid))
}

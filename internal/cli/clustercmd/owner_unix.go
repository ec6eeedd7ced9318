//go:build unix

package clustercmd

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// inheritOwner gives what root has written under dir to the owner of dir's parent, as whom the agent may run.
func inheritOwner(dir string) error {
	info, err := os.Stat(filepath.Dir(dir))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	})
}

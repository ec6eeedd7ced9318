package migrate

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// syncDisk syncs the whole file system of a directory, which is much quicker than syncing many small files.
func syncDisk(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(f.Fd())), f.Close())
}

// sharedInode identifies a file, and reports whether it has other names.
func sharedInode(info fs.FileInfo) (inode, bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{stat.Dev, stat.Ino}, stat.Nlink > 1
}

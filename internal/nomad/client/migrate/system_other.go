//go:build !linux

package migrate

import (
	"errors"
	"io/fs"
)

// syncDisk fails, so that the old copy stays. Only Linux runs tasks.
func syncDisk(string) error { return errors.ErrUnsupported }

func sharedInode(fs.FileInfo) (inode, bool) { return inode{}, false }

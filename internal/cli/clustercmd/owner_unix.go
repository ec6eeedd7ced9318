//go:build unix

package clustercmd

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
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

// serviceUser is whom the package's unit runs an agent without tasks as.
const serviceUser = "muster"

// giveToServiceUser gives that user, if there is one, a data directory that is root's and empty.
func giveToServiceUser(dir string) (undo func(), err error) {
	undo = func() {}
	account, unknown := user.Lookup(serviceUser)
	info, err := os.Stat(dir)
	if err != nil || unknown != nil || os.Geteuid() != 0 || info.Sys().(*syscall.Stat_t).Uid != 0 {
		return undo, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return undo, cmp.Or(err, fmt.Errorf("the service runs as the user %s, who cannot write to %s: give it to that user, or name an empty -data-dir", serviceUser, dir))
	}
	uid, err := strconv.Atoi(account.Uid)
	if err != nil {
		return undo, err
	}
	return func() { _ = os.Chown(dir, 0, -1) }, os.Chown(dir, uid, -1)
}

// Package allocdir lays out an allocation's directory, and reads and writes in
// it without trusting what its tasks have put there.
package allocdir

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Names in an allocation's directory.
const (
	Shared  = "alloc" // beside one directory for each task
	Logs    = Shared + "/logs"
	Local   = "local" // in a task's directory, like the next two
	Secrets = "secrets"
	Private = "private"
)

// APISocket is the socket of the task API, in a task's directory.
const APISocket = Secrets + "/api.sock"

// A Dir is the absolute path of an allocation's directory.
type Dir string

// Path returns the path of a name in it.
func (d Dir) Path(names ...string) string { return filepath.Join(string(d), filepath.Join(names...)) }

type entry struct {
	name string
	mode fs.FileMode
}

// Tasks of any user may add files to a common directory, and remove only their own.
const sharedMode = fs.ModeSticky | 0o777

// Build makes the parts that the tasks share. It keeps what is there.
func (d Dir) Build() error {
	if err := os.MkdirAll(string(d), 0o755); err != nil {
		return err
	}
	return d.build(-1, -1, entry{".", 0o755}, entry{Shared, sharedMode}, entry{Logs, sharedMode}, entry{Shared + "/data", 0o777}, entry{Shared + "/tmp", sharedMode})
}

func (d Dir) build(uid, gid int, entries ...entry) error {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, e := range entries {
		if err := root.Mkdir(e.name, e.mode.Perm()); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := root.Chmod(e.name, e.mode); err != nil { // past the umask
			return err
		}
		if uid >= 0 {
			if err := root.Lchown(e.name, uid, gid); err != nil {
				return err
			}
		}
	}
	return nil
}

// EphemeralDisk names what a replacement may take over from an allocation with those tasks: the shared data, and then each local directory.
func EphemeralDisk(tasks []string) []string {
	names := []string{Shared + "/data"}
	for _, task := range tasks {
		names = append(names, path.Join(task, Local))
	}
	return names
}

// Inherit moves the shared data and each task's local directory here from an
// allocation that has ended. Call it before Build.
func (d Dir) Inherit(previous Dir, tasks []string) error {
	root, err := os.OpenRoot(filepath.Dir(string(d)))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range EphemeralDisk(tasks) {
		from := filepath.Join(filepath.Base(string(previous)), name)
		to := filepath.Join(filepath.Base(string(d)), name)
		if info, absent := root.Lstat(from); absent == nil && info.IsDir() {
			err = errors.Join(err, root.MkdirAll(filepath.Dir(to), 0o755), root.Rename(from, to))
		}
	}
	return err
}

// Remove deletes it all, even directories that a task has made read-only.
func (d Dir) Remove() error {
	if err := d.UnmountSecrets(); err != nil {
		return err
	}
	return RemoveAll(string(d))
}

// RemoveAll is os.RemoveAll, even for directories that a task has made read-only.
func RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() { // a link is not to be followed
		return os.Remove(dir)
	}
	if root, err := os.OpenRoot(dir); err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(name string, e fs.DirEntry, err error) error {
			if err == nil && e.IsDir() {
				_ = root.Chmod(name, 0o700)
			}
			return nil
		})
		_ = root.Close()
	}
	return os.RemoveAll(dir)
}

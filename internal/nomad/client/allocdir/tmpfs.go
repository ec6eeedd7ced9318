package allocdir

import (
	"errors"
	"os"
	"strings"
)

// privateSize holds a few tokens for each of a task's identities, at a page each.
const privateSize = 16 << 20

// inMemory are the directories of a task that are each a tmpfs, where the agent may mount one.
var inMemory = []string{Secrets, Private}

// ErrNoTmpfs means that a directory stays on the disk, as it is.
var ErrNoTmpfs = errors.New("no tmpfs can be mounted")

// MountSecrets puts a tmpfs of size bytes on the secrets directory, and a small one on the private
// directory. Each takes its directory's owner and mode. It reports whether the first is new, and so
// empty. It leaves a tmpfs that is there, and covers no file.
func (t Task) MountSecrets(size int64) (fresh bool, err error) {
	if fresh, err = mountTmpfs(t.Alloc.Path(t.Name, Secrets), size); err != nil {
		return false, err
	}
	if _, err := mountTmpfs(t.Alloc.Path(t.Name, Private), privateSize); !errors.Is(err, ErrNoTmpfs) {
		return fresh, err
	}
	return fresh, nil
}

// UnmountSecrets undoes MountSecrets, and so drops the files. It does nothing to plain directories.
func (t Task) UnmountSecrets() (err error) {
	for _, name := range inMemory {
		err = errors.Join(err, unmount(t.Alloc.Path(t.Name, name)))
	}
	return err
}

// UnmountSecrets unmounts the secrets of every task that has a directory, whichever agent mounted them.
func (d Dir) UnmountSecrets() (err error) {
	entries, _ := os.ReadDir(string(d)) // nothing is mounted in a directory that is gone
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != Shared {
			err = errors.Join(err, Task{Alloc: d, Name: entry.Name()}.UnmountSecrets())
		}
	}
	return err
}

// InSecrets reports whether name is the secrets directory, or lies in it.
func (t Task) InSecrets(name string) bool {
	top, rest := t.split(name)
	first, _, _ := strings.Cut(rest, "/")
	return top == t.Name && first == Secrets
}

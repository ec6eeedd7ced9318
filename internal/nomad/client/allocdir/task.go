package allocdir

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"muster/internal/lib/wait"
)

// MaxFile is the most bytes that Task.Read returns.
const MaxFile = 16 << 20

// A Task is the directory of one task. Names given to its methods start from
// there, and reach only it and the shared directory, even through links.
type Task struct {
	Alloc    Dir
	Name     string
	UID, GID int // of its owner; -1 for the agent's

	Confined bool // its task sees the shared directory as /alloc, beside /local and /secrets
	AnyUser  bool // its task is a container, whose user the node does not know
}

// Build makes the directory. Call it before the task first runs, and not after.
func (t Task) Build() error {
	in := func(name string) string { return path.Join(t.Name, name) }
	if t.AnyUser { // the node's other users are kept out one level up, which the container does not pass through
		return t.Alloc.build(-1, -1, entry{t.Name, 0o700}, entry{in(Local), 0o777}, entry{in("tmp"), sharedMode}, entry{in(Secrets), 0o777}, entry{in(Private), 0o700})
	}
	return t.Alloc.build(t.UID, t.GID,
		entry{t.Name, 0o755}, entry{in(Local), 0o755}, entry{in("tmp"), sharedMode}, entry{in(Secrets), 0o700}, entry{in(Private), 0o700})
}

// SecretMode returns the mode that lets the task, and no other user of the node, read a file with that name.
func (t Task) SecretMode(name string) fs.FileMode {
	if top, _ := t.split(name); t.AnyUser && top == t.Name {
		return 0o644
	}
	return 0o600
}

// Wipe removes the secrets of a task that will not run again.
func (t Task) Wipe() error {
	root, err := os.OpenRoot(t.Alloc.Path(t.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	return errors.Join(t.UnmountSecrets(), root.RemoveAll(Secrets), root.RemoveAll(Private))
}

// Locate opens the directory that name may not leave, and returns its path from there.
// As in Nomad, an absolute name outside the allocation starts from the task's directory too.
func (t Task) Locate(name string) (*os.Root, string, error) {
	top, rest := t.split(name)
	if top != t.Name && top != Shared {
		return nil, "", fmt.Errorf("%q is not a file in the task's directory or in the shared alloc directory", name)
	}
	root, err := os.OpenRoot(t.Alloc.Path(top))
	return root, path.Clean(rest), err
}

// split returns the directory of the allocation that name starts in, and the rest of it.
func (t Task) split(name string) (top, rest string) {
	inside, ok := strings.CutPrefix(name, string(t.Alloc)+"/")
	if !ok {
		inside = t.Name + "/" + name
	}
	top, rest, _ = strings.Cut(path.Clean(inside), "/")
	if first, below, _ := strings.Cut(rest, "/"); t.Confined && top == t.Name && first == Shared {
		return Shared, below
	}
	return top, rest
}

// Read returns the content of a regular file.
func (t Task) Read(name string) ([]byte, error) {
	root, rest, err := t.Locate(name)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := OpenRegular(root, rest)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if len(data) > MaxFile {
		return nil, fmt.Errorf("%q is larger than %d bytes", name, MaxFile)
	}
	return data, err
}

// Outside reports whether name is an absolute path that is not in the allocation.
func (t Task) Outside(name string) bool {
	if first, _, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/"); t.Confined && (first == Shared || first == Local || first == Secrets) {
		return false
	}
	return filepath.IsAbs(name) && !strings.HasPrefix(name, string(t.Alloc)+"/")
}

// ErrIrregular is the error for reading a directory, a pipe, a socket or a device.
var ErrIrregular = errors.New("not a regular file")

// OpenRegular opens a regular file for reading. It never waits for a pipe's writer.
func OpenRegular(root *os.Root, name string) (*os.File, error) {
	regular := func(info fs.FileInfo, err error) error {
		if err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%q is %w", name, ErrIrregular)
		}
		return err
	}
	if err := regular(root.Stat(name)); err != nil { // merely opening a device can do harm
		return nil, err
	}
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := regular(f.Stat()); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Write replaces a file in one step, and makes the directories above it. They belong to t's owner.
func (t Task) Write(name string, data []byte, mode fs.FileMode) error {
	root, rest, err := t.Locate(name)
	if err != nil {
		return err
	}
	defer root.Close()
	for i, c := range rest {
		if c == '/' && root.Mkdir(rest[:i], 0o755) == nil {
			_ = root.Lchown(rest[:i], t.UID, t.GID) // the file's own Chown reports a failure
		}
	}
	temporary := path.Join(path.Dir(rest), "."+rand.Text())
	f, err := root.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("write %q: %w", name, errors.Unwrap(err))
	}
	_, err = f.Write(data)
	if t.UID >= 0 || t.GID >= 0 {
		err = errors.Join(err, f.Chown(t.UID, t.GID))
	}
	if err = errors.Join(err, f.Chmod(mode.Perm()), f.Close()); err == nil {
		err = root.Rename(temporary, rest)
	}
	if err != nil {
		_ = root.Remove(temporary)
		return fmt.Errorf("write %q: %w", name, t.Explain(name, err))
	}
	return nil
}

// Explain adds the remedy to an error that comes of a full secrets directory.
func (t Task) Explain(name string, err error) error {
	if errors.Is(err, syscall.ENOSPC) && t.InSecrets(name) {
		return fmt.Errorf("%w (where secrets/ is a tmpfs, the task's resources.secrets sets its size)", err)
	}
	return err
}

// Rewrite is Write for a task that may be running, which a full disk must not end. It does not touch a file
// that already has this content. While the disk is full it tries again each second, and calls waiting once.
func (t Task) Rewrite(ctx context.Context, name string, data []byte, mode fs.FileMode, waiting func(error)) error {
	if old, err := t.Read(name); err == nil && bytes.Equal(old, data) {
		return nil
	}
	for first := true; ; first = false {
		err := t.Write(name, data, mode)
		if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
			return err
		}
		if first {
			waiting(err)
		}
		if !wait.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
	}
}

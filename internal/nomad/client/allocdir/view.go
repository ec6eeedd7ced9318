package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// maxEntries is the most that List returns.
const maxEntries = 100_000

var (
	// ErrSecret is the error for a name that leads into a task's secrets or private directory.
	ErrSecret = errors.New("a task's secrets cannot be read through the API")
	// ErrEscapes is the error for a name whose .. leads out of the allocation.
	ErrEscapes = errors.New("the path leaves the allocation's directory")
	// ErrTooMany is the error for a directory that is too long to list.
	ErrTooMany = fmt.Errorf("the directory has more than %d entries", maxEntries)
)

// A View is an allocation's directory as the API shows it: without the tasks'
// secrets, and without the targets of links that lead out of it. Names start from its top.
type View struct {
	root *os.Root
	real string // its path, with no link in it
}

// View opens the directory. Close it.
func (d Dir) View() (*View, error) {
	real, err := filepath.EvalSymlinks(string(d))
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(real)
	return &View{root, real}, err
}

// Close releases the directory.
func (v *View) Close() { _ = v.root.Close() }

// visibleName turns an absolute path without links into a name in the view, if the API may show it.
func (v *View) visibleName(real string) (string, error) {
	name, ok := strings.CutPrefix(real+"/", v.real+"/")
	if !ok {
		return "", fs.ErrNotExist // the reader must not learn whether it exists
	}
	if parts := strings.Split(name, "/"); len(parts) > 1 && parts[0] != Shared && (strings.EqualFold(parts[1], Secrets) || strings.EqualFold(parts[1], Private)) {
		return "", ErrSecret
	}
	return path.Clean(name), nil
}

// resolve follows name one step at a time, so that it cannot tell which names a secret directory holds.
func (v *View) resolve(name string) (string, error) {
	name = path.Clean(strings.TrimLeft(name, "/"))
	if !filepath.IsLocal(name) {
		return "", ErrEscapes
	}
	at := "."
	for step := range strings.SplitSeq(name, "/") {
		next := filepath.Join(v.real, at, step)
		if _, err := v.visibleName(next); err != nil {
			return "", err
		}
		real, err := filepath.EvalSymlinks(next)
		if err != nil {
			return "", fs.ErrNotExist
		}
		if at, err = v.visibleName(real); err != nil {
			return "", err
		}
	}
	return at, nil
}

// confirm asks the kernel what was opened, since a task may have swapped a link in after resolve looked.
func (v *View) confirm(f *os.File, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	real, err := os.Readlink(fmt.Sprint("/proc/self/fd/", f.Fd()))
	if err == nil {
		_, err = v.visibleName(real)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Stat describes a file of any kind.
func (v *View) Stat(name string) (fs.FileInfo, error) {
	name, err := v.resolve(name)
	if err != nil {
		return nil, err
	}
	return v.root.Lstat(name)
}

// Open opens a regular file for reading.
func (v *View) Open(name string) (*os.File, error) {
	name, err := v.resolve(name)
	if err != nil {
		return nil, err
	}
	return v.confirm(OpenRegular(v.root, name))
}

// List describes the entries of a directory, in no order, without following links.
func (v *View) List(name string) ([]fs.FileInfo, error) {
	name, err := v.resolve(name)
	if err != nil {
		return nil, err
	}
	if info, err := v.root.Lstat(name); err == nil && !info.IsDir() {
		return nil, syscall.ENOTDIR
	}
	dir, err := v.confirm(v.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, _ := dir.Readdir(maxEntries + 1) // its only likely error is the end of an empty one
	if len(entries) > maxEntries {
		return nil, ErrTooMany
	}
	return entries, nil
}

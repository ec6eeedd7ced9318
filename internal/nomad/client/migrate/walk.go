package migrate

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"slices"

	"muster/internal/nomad/client/allocdir"
)

// An inode identifies a file that has several names.
type inode struct{ device, number uint64 }

// A walker describes directories, files and links, each directory before what it holds. It follows no link,
// and leaves out sockets, pipes and devices. fs.WalkDir would refuse a name that is not UTF-8.
type walker struct {
	root      *os.Root
	visit     func(*os.Root, *tar.Header) error
	firstName map[inode]string
}

// walk visits an allocation's disk. One that never ran has none.
func walk(dir allocdir.Dir, tasks []string, visit func(*os.Root, *tar.Header) error) error {
	root, err := os.OpenRoot(string(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	w := walker{root, visit, map[inode]string{}}
	for _, name := range allocdir.EphemeralDisk(tasks) {
		info, err := root.Lstat(name)
		if err == nil && info.IsDir() {
			err = w.entry(name)
		} else if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w walker) entry(name string) error {
	if err := checkLength(name); err != nil {
		return err
	}
	info, err := w.root.Lstat(name)
	if err != nil {
		return err
	}
	var target string
	if info.Mode().Type() == fs.ModeSymlink {
		if target, err = w.root.Readlink(name); err != nil {
			return err
		}
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		return nil
	}
	h, err := tar.FileInfoHeader(unnamedOwner{info}, target)
	if err != nil {
		return err
	}
	h.Name = name
	h.Format = tar.FormatPAX // for times finer than a second
	if id, shared := sharedInode(info); shared && info.Mode().IsRegular() {
		if first, seen := w.firstName[id]; seen {
			return w.visit(w.root, &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first, Format: tar.FormatPAX})
		}
		w.firstName[id] = name
	}
	if err := w.visit(w.root, h); err != nil || !info.IsDir() {
		return err
	}
	return w.children(name)
}

func (w walker) children(name string) error {
	dir, err := w.root.Open(name + "/.") // which cannot be a pipe
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(-1)
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	slices.Sort(names)
	for _, child := range names {
		if err := w.entry(name + "/" + child); err != nil {
			return err
		}
	}
	return nil
}

// unnamedOwner keeps package tar from looking up names: owners travel as numbers.
type unnamedOwner struct{ fs.FileInfo }

func (unnamedOwner) Uname() (string, error) { return "", nil }
func (unnamedOwner) Gname() (string, error) { return "", nil }

package migrate

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/nomad/client/allocdir"
)

// maxName is the longest path within an allocation. It also bounds the depth.
const maxName = 4096

func checkLength(name string) error {
	if len(name) > maxName {
		return fmt.Errorf("the path %.64q... is longer than %d bytes", name, maxName)
	}
	return nil
}

// A builder makes a disk from its entries, in the order of a walk.
type builder struct {
	root *os.Root
	// open are the directories above the next entry. An entry goes only into one of them, and so never through a link.
	open []*tar.Header
	tops []string // the disk's own directories, such as alloc/data
}

// build has fill add the entries, and then puts the result in place. It leaves nothing behind if that fails.
func build(to allocdir.Dir, tasks []string, fill func(*builder) error) (err error) {
	if err := Discard(to); err != nil {
		return err
	}
	if err := os.Mkdir(incoming(to), 0o700); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, Discard(to)) }()
	root, err := os.OpenRoot(incoming(to))
	if err != nil {
		return err
	}
	defer root.Close()
	b := &builder{root: root}
	if err := fill(b); err != nil {
		return err
	}
	if err := b.closeUpTo(""); err != nil {
		return err
	}
	for _, top := range b.tops {
		if slices.Contains(allocdir.EphemeralDisk(tasks), top) {
			continue
		}
		if err := allocdir.RemoveAll(filepath.Join(incoming(to), path.Dir(top))); err != nil { // the job no longer has that task
			return err
		}
	}
	if err := syncDisk(incoming(to)); err != nil {
		return err
	}
	return os.Rename(incoming(to), string(to))
}

// Sync makes sure that an allocation's directory, once it has arrived, outlives a crash.
func Sync(to allocdir.Dir) error { return syncDisk(filepath.Dir(string(to))) }

// isTop reports whether name is alloc/data, or a task's local directory.
func isTop(name string) bool {
	owner, _, _ := strings.Cut(name, "/")
	tops := allocdir.EphemeralDisk([]string{owner})
	return name == tops[0] || owner != allocdir.Shared && name == tops[1]
}

// add makes one entry. It calls makeFile for a regular file.
func (b *builder) add(h *tar.Header, makeFile func() error) error {
	if err := checkLength(h.Name); err != nil {
		return err
	}
	if !filepath.IsLocal(h.Name) || path.Clean(h.Name) != h.Name {
		return fmt.Errorf("%.128q is not a path in an allocation", h.Name)
	}
	if err := b.closeUpTo(path.Dir(h.Name)); err != nil {
		return err
	}
	if len(b.open) == 0 {
		if h.Typeflag != tar.TypeDir || !isTop(h.Name) {
			return fmt.Errorf("%.128q is not in a directory of the ephemeral disk", h.Name)
		}
		// The node's other users stay out until the allocation's set-up gives this directory its mode.
		if err := b.root.Mkdir(path.Dir(h.Name), 0o700); err != nil {
			return err
		}
		b.tops = append(b.tops, h.Name)
	}
	switch h.Typeflag {
	case tar.TypeDir:
		b.open = append(b.open, h)
		return b.root.Mkdir(h.Name, 0o700)
	case tar.TypeReg:
		return makeFile()
	case tar.TypeLink:
		return b.root.Link(h.Linkname, h.Name)
	case tar.TypeSymlink:
		if err := b.root.Symlink(h.Linkname, h.Name); err != nil {
			return err
		}
		_, err := b.chown(h)
		return err
	}
	return fmt.Errorf("%.128q is neither a directory, a file nor a link", h.Name)
}

// closeUpTo finishes the open directories below parent, or all if parent is not among them.
func (b *builder) closeUpTo(parent string) error {
	for _, dir := range slices.Backward(b.open) {
		if dir.Name == parent {
			break
		}
		b.open = b.open[:len(b.open)-1]
		if err := b.setAttributes(dir); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) write(h *tar.Header, content io.Reader) error {
	f, err := b.root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the transfer was cut short: %w", err)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return b.setAttributes(h)
}

// chown reports whether the entry has its owner. An agent that is not root keeps the files for itself, as it does its tasks.
func (b *builder) chown(h *tar.Header) (owned bool, _ error) {
	if os.Geteuid() != 0 {
		return h.Uid == os.Geteuid() && h.Gid == os.Getegid(), nil
	}
	return true, b.root.Lchown(h.Name, h.Uid, h.Gid)
}

func (b *builder) setAttributes(h *tar.Header) error {
	owned, err := b.chown(h)
	if err != nil {
		return err
	}
	mode := h.FileInfo().Mode()
	if !owned {
		mode &^= fs.ModeSetuid | fs.ModeSetgid
	}
	return errors.Join(b.root.Chtimes(h.Name, h.AccessTime, h.ModTime), b.root.Chmod(h.Name, mode))
}

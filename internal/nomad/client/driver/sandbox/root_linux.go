package sandbox

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// A Root is a sandbox's file system. Besides what it lists, it has /proc, /sys and a small /dev.
//
// The task can write Dir, and other tasks may be writing what is mounted in it.
// So no link is followed, in a source or in a target, and each mount is made between descriptors.
type Root struct {
	Dir    string
	Links  map[string]string // by their paths
	Mounts []Mount           // in order
}

// A Mount makes a directory or file of the host visible in the sandbox.
type Mount struct {
	Source, Target    string
	ReadOnly, Follows bool     // with Follows, the sandbox sees what the host mounts under Source later
	CoversLink        bool     // Target may be a symbolic link, which is covered and not followed
	Device            bool     // Source is a device node, which the task may open
	Hidden            []string // paths, relative to Source, that appear empty
}

const (
	noSetuidOrDevices = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	noExec            = noSetuidOrDevices | unix.MOUNT_ATTR_NOEXEC
	readOnlyNoExec    = noExec | unix.MOUNT_ATTR_RDONLY
)

// A builder makes mounts under a root. It does nothing once it has failed.
// It leaves its descriptors open, for exec to close.
type builder struct {
	root int
	err  error
}

// build makes the root, and moves the mount namespace into it.
func (r Root) build() error {
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("keep the task's mounts from the host: %w", err)
	}
	root, err := clone(unix.AT_FDCWD, r.Dir, unix.MountAttr{Attr_set: noSetuidOrDevices, Propagation: unix.MS_PRIVATE})
	if err == nil {
		err = unix.MoveMount(root, "", unix.AT_FDCWD, r.Dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("mount the task's directory: %w", err)
	}
	b := &builder{root: root}
	b.kernel()
	b.devices()
	for name, to := range r.Links {
		b.link(name, to)
	}
	for _, m := range r.Mounts {
		b.bind(m)
	}
	if b.err != nil {
		return b.err
	}
	// This stacks the old root on the new, where it can be dropped: see pivot_root(2).
	if err = unix.Fchdir(root); err == nil {
		err = unix.PivotRoot(".", ".")
	}
	if err == nil {
		err = unix.Unmount(".", unix.MNT_DETACH)
	}
	if err != nil {
		return fmt.Errorf("move into the task's root: %w", err)
	}
	return nil
}

func (b *builder) kernel() {
	b.mountNew("/proc", "proc", noExec)
	for _, name := range []string{"bus", "fs", "irq", "sys", "sysrq-trigger"} {
		name = "proc/" + name
		if b.has(name) {
			b.attach(name, func() (int, error) { return clone(b.root, name, unix.MountAttr{Attr_set: readOnlyNoExec}) })
		}
	}
	for _, name := range []string{"acpi", "kcore", "keys", "scsi", "timer_list"} {
		b.hide("/proc/" + name)
	}
	b.mountNew("/sys", "sysfs", readOnlyNoExec)
	b.hide("/sys/firmware")
}

func (b *builder) devices() {
	b.mountNew("/dev", "tmpfs", noExec, "mode=755", "size=64k")
	for _, name := range []string{"full", "null", "random", "tty", "urandom", "zero"} {
		b.attach("/dev/"+name, func() (int, error) { return device("/dev/" + name) })
	}
	b.mountNew("/dev/pts", "devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620", "max=256")
	b.mountNew("/dev/shm", "tmpfs", noSetuidOrDevices, "mode=1777") // what it holds counts as the task's memory
	for name, to := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		b.link("/dev/"+name, to)
	}
}

// device is read-only so that the host's node keeps its owner and mode. The device can still be written.
func device(name string) (int, error) {
	return clone(unix.AT_FDCWD, name, unix.MountAttr{Attr_set: readOnlyNoExec &^ unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE})
}

func (b *builder) bind(m Mount) {
	if m.Device {
		b.attach(m.Target, func() (int, error) { return device(m.Source) })
		return
	}
	attr := unix.MountAttr{Attr_set: noSetuidOrDevices, Propagation: unix.MS_PRIVATE}
	if m.ReadOnly {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	if m.Follows {
		attr.Propagation = unix.MS_SLAVE
	}
	tree := func() (int, error) { return clone(unix.AT_FDCWD, m.Source, attr) }
	if m.CoversLink {
		b.attachAt(m.Target, tree, b.makeOrOpenLink)
	} else {
		b.attach(m.Target, tree)
	}
	for _, name := range m.Hidden {
		b.hide(path.Join(m.Target, name))
	}
}

// hide covers whatever is at target.
func (b *builder) hide(target string) {
	switch at, err := open(b.root, inside(target)); {
	case errors.Is(err, unix.ENOENT):
	case err == nil && !isDir(at):
		b.attach(target, func() (int, error) { return device("/dev/null") })
	default:
		b.mountNew(target, "tmpfs", readOnlyNoExec, "mode=555")
	}
}

// mountNew mounts a new file system of some kind.
func (b *builder) mountNew(target, kind string, attr int, options ...string) {
	b.attach(target, func() (int, error) {
		fs, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
		if err != nil {
			return -1, err
		}
		for _, option := range options {
			key, value, _ := strings.Cut(option, "=")
			err = errors.Join(err, unix.FsconfigSetString(fs, key, value))
		}
		if err = errors.Join(err, unix.FsconfigCreate(fs)); err != nil {
			return -1, err
		}
		return unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, attr)
	})
}

func (b *builder) attach(target string, tree func() (int, error)) { b.attachAt(target, tree, b.make) }

// attachAt mounts tree on what mountPoint opens for target.
func (b *builder) attachAt(target string, tree func() (int, error), mountPoint func(target string, dir bool) (int, error)) {
	if b.err != nil {
		return
	}
	from, err := tree()
	to := -1
	if err == nil {
		to, err = mountPoint(target, isDir(from))
	}
	if err == nil {
		err = unix.MoveMount(from, "", to, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	}
	b.fail(target, err)
}

func (b *builder) link(name, to string) {
	if b.err != nil {
		return
	}
	dir, err := b.make(path.Dir(name), true)
	if err == nil {
		_ = unix.Unlinkat(dir, path.Base(name), 0) // an earlier run's
		err = unix.Symlinkat(to, dir, path.Base(name))
	}
	b.fail(name, err)
}

func (b *builder) fail(target string, err error) {
	switch {
	case errors.Is(err, unix.ELOOP):
		b.err = fmt.Errorf("mount %s: a symbolic link is in the way, and none is followed", target)
	case errors.Is(err, unix.EROFS):
		b.err = fmt.Errorf("mount %s: there is no such path, and it would lie in a read-only directory", target)
	case err != nil:
		b.err = fmt.Errorf("mount %s: %w", target, err)
	}
}

// make opens a path under the root. What is missing is made, as directories and at last a directory or a file.
func (b *builder) make(target string, dir bool) (int, error) {
	at, err := open(b.root, inside(target))
	if !errors.Is(err, unix.ENOENT) || inside(target) == "." {
		return at, err
	}
	parent, err := b.make(path.Dir(target), true)
	if err != nil {
		return -1, err
	}
	if dir {
		err = unix.Mkdirat(parent, path.Base(target), 0o755)
	} else {
		err = unix.Mknodat(parent, path.Base(target), unix.S_IFREG|0o644, 0)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return -1, err
	}
	return open(parent, path.Base(target))
}

// makeOrOpenLink is make, but opens a symbolic link at the end of the path itself.
func (b *builder) makeOrOpenLink(target string, dir bool) (int, error) {
	at, err := b.make(target, dir)
	if !errors.Is(err, unix.ELOOP) {
		return at, err
	}
	return unix.Openat2(b.root, inside(target), &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func (b *builder) has(name string) bool {
	_, err := open(b.root, name)
	return err == nil
}

// inside turns a path of the sandbox into one from its root, which has no "..".
func inside(target string) string { return path.Join(".", path.Clean("/"+target)) }

func open(dir int, name string) (int, error) {
	return unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func isDir(fd int) bool {
	var info unix.Stat_t
	return unix.Fstat(fd, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFDIR
}

// clone returns a copy, not yet attached, of the mounts at and under a path.
func clone(dir int, name string, attr unix.MountAttr) (int, error) {
	source, err := open(dir, name)
	if err != nil {
		return -1, err
	}
	defer unix.Close(source)
	tree, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	if err != nil {
		return -1, err
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		return -1, errors.Join(err, unix.Close(tree))
	}
	return tree, nil
}

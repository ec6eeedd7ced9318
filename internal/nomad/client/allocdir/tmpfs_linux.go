package allocdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// mountSource is what the mount table calls a task's tmpfs.
	mountSource = "muster-secrets"
	// A tmpfs has an inode for each page, and spareInodes for what holds no data. Their memory is not part of its size.
	pageSize, spareInodes = 4096, 1024
)

// MountsAreHidden reports whether the agent runs in a mount namespace that takes the host's mounts
// and passes none back, as under systemd's ProtectSystem. The next agent gets another such namespace,
// so it and the tasks that it takes over would each see other files in dir.
func MountsAreHidden(dir string) bool {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	if first, _ := os.Readlink("/proc/1/ns/mnt"); first == own {
		return false
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return true
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(dir+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/"), false
	})
	if err != nil {
		return true
	}
	var holder mountinfo.Info
	for _, m := range mounts {
		if len(m.Mountpoint) >= len(holder.Mountpoint) {
			holder = *m
		}
	}
	return strings.Contains(holder.Optional, "master:")
}

// mountTmpfs reports whether it made a mount. The task owns the directory above dir, so no link is followed.
func mountTmpfs(dir string, size int64) (bool, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrNoTmpfs, err)
	}
	defer f.Close()
	var own, parent unix.Stat_t
	if err := errors.Join(unix.Fstat(int(f.Fd()), &own), unix.Stat(filepath.Dir(dir), &parent)); err != nil {
		return false, err
	}
	if own.Dev != parent.Dev {
		return false, nil
	}
	if names, _ := f.Readdirnames(1); len(names) > 0 {
		return false, fmt.Errorf("%w: %s holds files", ErrNoTmpfs, dir)
	}
	// Unlike Nomad's it is not noexec: a job may render a script there and run it.
	mount := func(options string) error {
		return unix.Mount(mountSource, fmt.Sprint("/proc/self/fd/", f.Fd()), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
	}
	options := fmt.Sprintf("size=%d,nr_inodes=%d,mode=%o,uid=%d,gid=%d", size, size/pageSize+spareInodes, own.Mode&0o777, own.Uid, own.Gid)
	if err = mount(options + ",noswap"); errors.Is(err, unix.EINVAL) { // before Linux 6.4, and in a user namespace
		err = mount(options)
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.ENODEV) {
		return false, fmt.Errorf("%w: %w", ErrNoTmpfs, err)
	} else if err != nil {
		return false, fmt.Errorf("mount a tmpfs on %s: %w", dir, err)
	}
	return true, nil
}

// unmount detaches what is mounted on dir, even if a process still uses it.
func unmount(dir string) error {
	switch err := unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); {
	case err == nil, errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOSYS), errors.Is(err, unix.ENOTDIR), errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrPermission): // an agent that may not mount gets this for a plain directory too
		return nil
	default:
		return fmt.Errorf("unmount %s: %w", dir, err)
	}
}

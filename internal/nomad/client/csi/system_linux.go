package csi

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// dialSocket follows no link, which a plugin could point at another socket of the node. The path may be longer than an address holds.
func dialSocket(name string) (net.Conn, error) {
	f, err := os.OpenFile(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, fmt.Errorf("the plugin has made no %s in its mount_dir: %w", SocketName, errors.Unwrap(err))
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		return nil, fmt.Errorf("the plugin's %s is no socket", SocketName)
	}
	return net.Dial("unix", fmt.Sprint("/proc/self/fd/", f.Fd()))
}

// DetachAll takes the volumes out of the Manager's directory without their plugins, so that removing the directory removes none of their data.
func (m *Manager) DetachAll() error {
	all, err := mountinfo.GetMounts(mountinfo.PrefixFilter(m.config.Dir))
	for _, found := range slices.Backward(all) {
		if failure := unix.Unmount(found.Mountpoint, unix.MNT_DETACH); failure != nil && !errors.Is(failure, unix.EINVAL) { // EINVAL: it went with another
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", found.Mountpoint, failure))
		}
	}
	return err
}

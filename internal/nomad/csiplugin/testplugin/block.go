//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// publishBlock mounts at target a loop device over the file "disk" in a staged volume. The device lasts until it is unpublished or the plugin ends.
func (p *plugin) publishBlock(it *item, staging, target string) error {
	if isMounted(target) {
		return nil
	}
	disk, err := os.OpenFile(filepath.Join(staging, "disk"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := disk.Truncate(it.Bytes); err != nil {
		return err
	}
	// The volume has its own node for the device, so that any user may open it and the machine's node stays as it is.
	node := filepath.Join(p.dir(volumes, it.ID), "device")
	loop, err := openLoop(disk, node)
	if err != nil {
		return err
	}
	p.loops[target] = loop
	if err := errors.Join(os.Chmod(node, 0o666), os.WriteFile(target, nil, 0o600)); err != nil {
		return err
	}
	return bind(node, target, false)
}

// openLoop puts a file behind a free loop device, and makes the device's node. The device is freed when its last user closes it.
func openLoop(backing *os.File, node string) (*os.File, error) {
	const loopMajor = 7
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for {
		minor, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("find a loop device: %w", err)
		}
		_ = os.Remove(node)
		if err := unix.Mknod(node, unix.S_IFBLK|0o600, int(unix.Mkdev(loopMajor, uint32(minor)))); err != nil {
			return nil, fmt.Errorf("make the loop device's node: %w", err)
		}
		loop, err := os.OpenFile(node, os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if err == nil {
			return loop, nil
		}
		_ = loop.Close()
		if !errors.Is(err, unix.EBUSY) { // with EBUSY another process has taken it meanwhile
			return nil, fmt.Errorf("set up the loop device: %w", err)
		}
	}
}

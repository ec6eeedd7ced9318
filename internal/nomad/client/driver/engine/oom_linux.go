package engine

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// An oomWatch learns whether a cgroup runs out of memory. Its counters cannot be read afterwards, since the engine removes it at once.
type oomWatch struct {
	events *os.File
	result chan bool
}

// watchOOM returns nil if the cgroup cannot be watched.
func watchOOM(cgroup string) *oomWatch {
	open, dir := openOOMEventsV1, filepath.Join(cgroupRoot, "memory", cgroup)
	if cgroups.IsCgroup2UnifiedMode() {
		open, dir = openOOMEventsV2, filepath.Join(cgroupRoot, cgroup)
	}
	events, await, err := open(dir)
	if err != nil {
		return nil
	}
	w := &oomWatch{events, make(chan bool, 1)}
	go func() { w.result <- await() }()
	return w
}

// end reports whether the cgroup ran out of memory. It may be called once, and on nil.
func (w *oomWatch) end() bool {
	if w == nil {
		return false
	}
	const lastEvents = 50 * time.Millisecond // for those that are on their way
	defer w.events.Close()
	_ = w.events.SetReadDeadline(time.Now().Add(lastEvents))
	return <-w.result
}

// openOOMEventsV1 registers an eventfd. The kernel signals it for each lack of memory, and once when the cgroup is removed.
func openOOMEventsV1(dir string) (events *os.File, await func() bool, _ error) {
	control, err := os.Open(filepath.Join(dir, "memory.oom_control"))
	if err != nil {
		return nil, nil, err
	}
	defer control.Close()
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, nil, err
	}
	events = os.NewFile(uintptr(fd), "eventfd")
	if err := cgroups.WriteFile(dir, "cgroup.event_control", fmt.Sprint(fd, control.Fd())); err != nil {
		_ = events.Close()
		return nil, nil, err
	}
	return events, func() bool {
		var total uint64
		var count [8]byte
		for {
			if kills, _ := fscommon.GetValueByKey(dir, "memory.oom_control", "oom_kill"); kills > 0 || total > 1 {
				return true
			}
			if _, err := events.Read(count[:]); err != nil {
				kills, _ := fscommon.GetValueByKey(dir, "memory.oom_control", "oom_kill")
				return kills > 0
			}
			total += binary.NativeEndian.Uint64(count[:])
		}
	}, nil
}

// openOOMEventsV2 follows memory.events, which counts a lack of memory before the kernel kills for it.
func openOOMEventsV2(dir string) (events *os.File, await func() bool, _ error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, nil, err
	}
	events = os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, filepath.Join(dir, "memory.events"), unix.IN_MODIFY); err != nil {
		_ = events.Close()
		return nil, nil, err
	}
	return events, func() bool {
		buffer := make([]byte, 1024)
		for {
			if count, _ := fscommon.GetValueByKey(dir, "memory.events", "oom"); count > 0 {
				return true
			}
			if _, err := events.Read(buffer); err != nil {
				return false
			}
		}
	}, nil
}

//go:build linux

package supervisor

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A rotator writes one stream to numbered files, and keeps the last MaxFiles.
type rotator struct {
	Logs
	prefix string // of the files' paths under Root
	index  int
	file   *os.File // nil after a failure to open it
	size   int64
}

// rotators returns those of the standard output and the standard error.
func (l Logs) rotators() (both [2]*rotator) {
	for i, stream := range []string{"stdout", "stderr"} {
		both[i] = &rotator{Logs: l, prefix: path.Join(l.Dir, l.Name+"."+stream+".")}
	}
	return both
}

// resume goes on where an earlier run of the task left off.
func (r *rotator) resume() error {
	root, err := os.OpenRoot(r.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	dir, err := root.OpenFile(r.Dir, os.O_RDONLY|unix.O_DIRECTORY, 0) // a pipe in its place would never open
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	if err != nil {
		return err
	}
	var indexes []int
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(path.Join(r.Dir, entry.Name()), r.prefix); ok {
			if index, err := strconv.ParseUint(suffix, 10, 31); err == nil {
				indexes = append(indexes, int(index))
				r.index = max(r.index, int(index))
			}
		}
	}
	for _, index := range indexes {
		if index < r.index-r.MaxFiles { // max_files has shrunk
			_ = root.Remove(r.name(index))
		}
	}
	return r.open()
}

func (r *rotator) name(index int) string { return r.prefix + strconv.Itoa(index) }

func (r *rotator) open() error {
	root, err := os.OpenRoot(r.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	name := r.name(r.index)
	r.file = reopen(root, name)
	if r.file == nil {
		_ = root.Remove(name)
		if r.file, err = root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o644); err != nil {
			return err
		}
	}
	if info, err := r.file.Stat(); err == nil {
		r.size = info.Size()
	}
	if r.index >= r.MaxFiles {
		_ = root.Remove(r.name(r.index - r.MaxFiles))
	}
	return nil
}

// reopen opens a log file that is there, or returns nil. Tasks can write to the
// directory, so it first gets hold of whatever has the name, without opening it or following it.
func reopen(root *os.Root, name string) *os.File {
	held, err := root.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil
	}
	defer held.Close()
	if info, err := held.Stat(); err != nil || !info.Mode().IsRegular() || info.Sys().(*syscall.Stat_t).Nlink != 1 {
		return nil
	}
	file, _ := os.OpenFile(fmt.Sprint("/proc/self/fd/", held.Fd()), os.O_WRONLY|os.O_APPEND|unix.O_NONBLOCK, 0)
	return file
}

// Write is write for a container's output.
func (r *rotator) Write(p []byte) (int, error) {
	r.write(p)
	return len(p), nil
}

// write ends a file at a line's end where it can. It drops what the disk will
// not take: a task must not hang or die because its logs are full.
func (r *rotator) write(p []byte) {
	for len(p) > 0 {
		if r.file == nil && r.open() != nil {
			return
		}
		part, full := p, false
		if room := max(r.MaxBytes-r.size, 0); int64(len(p)) > room {
			part = p[:room]
			full = true
			if end := bytes.LastIndexByte(part, '\n'); end >= 0 {
				part = part[:end+1]
			}
		}
		n, err := r.file.Write(part)
		r.size += int64(n)
		if err != nil {
			return
		}
		p = p[n:]
		if full {
			r.close()
			r.index++
		}
	}
}

func (r *rotator) close() {
	if r.file != nil {
		_ = r.file.Close()
		r.file = nil
	}
}

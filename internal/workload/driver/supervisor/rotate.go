//go:build linux

package supervisor

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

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

// resume goes on where an earlier run of the task left off.
func (r *rotator) resume() error {
	root, err := os.OpenRoot(r.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	entries, err := fs.ReadDir(root.FS(), r.Dir)
	if err != nil {
		return err
	}
	var indexes []int
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(path.Join(r.Dir, entry.Name()), r.prefix); ok {
			if index, err := strconv.ParseUint(suffix, 10, 31); err == nil {
				indexes, r.index = append(indexes, int(index)), max(r.index, int(index))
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
	if info, err := root.Lstat(name); err == nil && !info.Mode().IsRegular() {
		_ = root.Remove(name) // tasks can write to this directory
	}
	if r.file, err = root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NONBLOCK, 0o644); err != nil {
		return err
	}
	if info, err := r.file.Stat(); err == nil {
		r.size = info.Size()
	}
	if r.index >= r.MaxFiles {
		_ = root.Remove(r.name(r.index - r.MaxFiles))
	}
	return nil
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
			part, full = p[:room], true
			if end := bytes.LastIndexByte(part, '\n'); end >= 0 {
				part = part[:end+1]
			}
		}
		n, err := r.file.Write(part)
		if r.size += int64(n); err != nil {
			return
		}
		if p = p[n:]; full {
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

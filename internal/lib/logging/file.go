package logging

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"
)

// FileConfig describes a log file.
type FileConfig struct {
	Path     string        // for Open, a directory stands for its consul.log
	MaxBytes int64         // 0 is no limit
	MaxAge   time.Duration // since the start or the last rotation
	MaxFiles int           // rotated files to keep: 0 is all, and -1 none
	Mode     fs.FileMode   // if set, it overrides the umask and the file's earlier mode
}

// A File is a rotated file, for one goroutine at a time. It decides when to
// rotate, since lumberjack counts only whole megabytes.
type File struct {
	FileConfig
	out   *lumberjack.Logger
	size  int64
	begun time.Time
}

// logPath returns the file that a log_file setting stands for.
func logPath(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() || os.IsPathSeparator(path[len(path)-1]) {
		return filepath.Join(path, "consul.log")
	} else if filepath.Ext(path) == "" {
		return path + ".log"
	}
	return path
}

// OpenFile fails if the file cannot be written.
func OpenFile(c FileConfig) (*File, error) {
	// lumberjack would rename a device, or a file that it may not write.
	if info, err := os.Stat(c.Path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", c.Path)
	}
	if err := os.MkdirAll(filepath.Dir(c.Path), 0o750); err != nil {
		return nil, err
	}
	existing, err := os.OpenFile(c.Path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, cmp.Or(c.Mode, 0o640))
	if err != nil {
		return nil, err
	}
	defer existing.Close()
	info, err := existing.Stat()
	if err != nil {
		return nil, err
	}
	out := &lumberjack.Logger{Filename: c.Path, MaxSize: math.MaxInt32, MaxBackups: max(c.MaxFiles, 0)}
	f := &File{FileConfig: c, out: out, size: info.Size(), begun: time.Now()}
	return f, f.setMode()
}

func (f *File) setMode() error {
	if f.Mode == 0 {
		return nil
	}
	return os.Chmod(f.Path, f.Mode)
}

// Write keeps a line within one file. If only the rotation failed, it returns the whole length with the error.
func (f *File) Write(line []byte) (int, error) {
	var rotateErr error
	age := time.Since(f.begun)
	full := f.MaxBytes > 0 && f.size+int64(len(line)) > f.MaxBytes
	// Rotated files are named to the millisecond, so two rotations in one millisecond would overwrite a file.
	if f.size > 0 && age > time.Millisecond && (full || age >= f.MaxAge) {
		rotateErr = f.rotate()
	}
	n, err := f.out.Write(line)
	if f.size == 0 && err == nil {
		err = f.setMode()
	}
	f.size += int64(n)
	return n, errors.Join(rotateErr, err)
}

// Close closes the current file.
func (f *File) Close() error { return f.out.Close() }

func (f *File) rotate() (err error) {
	if f.MaxFiles < 0 {
		err = errors.Join(f.out.Close(), os.Remove(f.Path))
	} else {
		err = f.out.Rotate()
	}
	f.size = 0
	f.begun = time.Now()
	return err
}

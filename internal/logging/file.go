package logging

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"
)

// FileConfig describes the log file.
type FileConfig struct {
	Path     string        // a directory stands for its consul.log
	MaxBytes int64         // 0 is no limit
	MaxAge   time.Duration // since the start or the last rotation
	MaxFiles int           // rotated files to keep: 0 is all, and -1 none
}

// A file decides when to rotate, since lumberjack counts only whole megabytes.
type file struct {
	FileConfig
	out     *lumberjack.Logger
	size    int64
	begun   time.Time
	failing bool
	report  func(error)
}

func openFile(c FileConfig, report func(error)) (*file, error) {
	if info, err := os.Stat(c.Path); err == nil && info.IsDir() || os.IsPathSeparator(c.Path[len(c.Path)-1]) {
		c.Path = filepath.Join(c.Path, "consul.log")
	} else if filepath.Ext(c.Path) == "" {
		c.Path += ".log"
	}
	// lumberjack would rename a device, or a file that it may not write.
	if info, err := os.Stat(c.Path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", c.Path)
	}
	if err := os.MkdirAll(filepath.Dir(c.Path), 0o750); err != nil {
		return nil, err
	}
	existing, err := os.OpenFile(c.Path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return nil, err
	}
	defer existing.Close()
	info, err := existing.Stat()
	if err != nil {
		return nil, err
	}
	out := &lumberjack.Logger{Filename: c.Path, MaxSize: math.MaxInt32, MaxBackups: max(c.MaxFiles, 0)}
	return &file{FileConfig: c, out: out, size: info.Size(), begun: time.Now(), report: report}, nil
}

func (f *file) write(line []byte) {
	var rotateErr error
	age, full := time.Since(f.begun), f.MaxBytes > 0 && f.size+int64(len(line)) > f.MaxBytes
	// Rotated files are named to the millisecond, and two in one would be the same file.
	if f.size > 0 && age > time.Millisecond && (full || age >= f.MaxAge) {
		rotateErr = f.rotate()
	}
	n, err := f.out.Write(line)
	f.size += int64(n)
	if err = errors.Join(rotateErr, err); err != nil && !f.failing {
		f.report(fmt.Errorf("log_file: %w", err))
	}
	f.failing = err != nil
}

func (f *file) rotate() (err error) {
	if f.MaxFiles < 0 {
		err = errors.Join(f.out.Close(), os.Remove(f.Path))
	} else {
		err = f.out.Rotate()
	}
	f.size, f.begun = 0, time.Now()
	return err
}

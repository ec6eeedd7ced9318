//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A listener holds the lock and the socket that make a supervisor the current one, which agents reach.
// It closes neither, and leaves their names behind, since those may be a later supervisor's by then.
type listener struct {
	lock     *os.File
	socket   os.FileInfo
	accepted chan net.Conn
}

// listen makes this process the current supervisor. With replace, another is running and becomes retired.
func listen(replace bool) (*listener, error) {
	// One supervisor starts at a time, even if the agent of the last one crashed and was restarted meanwhile.
	dir, err := os.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock the supervisor's directory: %w", err)
	}
	l := &listener{accepted: make(chan net.Conn)}
	if replace {
		return l, l.replace()
	}
	return l, l.open(lockFile, socketFile)
}

// replace takes both names from the running supervisor. At every step the socket leads to a supervisor
// that knows every run, and all that needs space on the disk comes before the first rename.
func (l *listener) replace() error {
	const nextLock, nextSocket = lockFile + ".next", socketFile + ".next"
	defer os.Remove(nextLock)
	defer os.Remove(nextSocket)
	if err := l.open(nextLock, nextSocket); err != nil {
		return err
	}
	old, err := fileIDOf(socketFile)
	if err != nil {
		return err
	}
	retired := fmt.Sprintf("%s%d", retiredPrefix, old.Inode)
	if err := os.Link(socketFile, retired); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if err := os.Rename(nextLock, lockFile); err != nil {
		return errors.Join(err, os.Remove(retired))
	}
	return os.Rename(nextSocket, socketFile)
}

func (l *listener) open(lock, socket string) (err error) {
	if l.lock, err = os.OpenFile(lock, os.O_CREATE|os.O_RDWR, 0o600); err == nil {
		err = unix.Flock(int(l.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	if err != nil {
		return fmt.Errorf("take the supervisor's lock: %w", err)
	}
	_ = os.Remove(socket)
	return l.bind(socket)
}

func (l *listener) bind(name string) error {
	socket, err := net.Listen("unix", name)
	if err != nil {
		return err
	}
	if err := os.Chmod(name, 0o600); err != nil {
		return errors.Join(err, socket.Close())
	}
	if l.socket, err = os.Stat(name); err != nil {
		return errors.Join(err, socket.Close())
	}
	go func() {
		for {
			if conn, err := socket.Accept(); err == nil {
				l.accepted <- conn
			} else {
				time.Sleep(100 * time.Millisecond) // out of descriptors
			}
		}
	}()
	return nil
}

// restore listens again if the socket's name has gone. The first release's supervisor removes that name as it exits, even when retired.
func (l *listener) restore() error {
	if _, err := os.Stat(socketFile); err == nil || !l.holdsLock() {
		return nil
	}
	return l.bind(socketFile)
}

// replaced reports whether a later supervisor has taken both names.
func (l *listener) replaced() bool { return !l.holdsLock() && !leadsTo(socketFile, l.socket) }

func (l *listener) holdsLock() bool {
	lock, err := l.lock.Stat()
	return err == nil && leadsTo(lockFile, lock)
}

func leadsTo(name string, file os.FileInfo) bool {
	found, err := os.Stat(name)
	return err == nil && os.SameFile(found, file)
}

func fileIDOf(path string) (fileID, error) {
	info, err := os.Stat(path)
	if err != nil {
		return fileID{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{Device: uint64(stat.Dev), Inode: stat.Ino}, nil //nolint:unconvert // Dev has 32 bits on some architectures
}

package proxy

import (
	"net"
	"syscall"
	"unsafe"
)

// canTellSilence says that isSilent works.
const canTellSilence = true

// isSilent reports whether a socket is open, and has nothing to read.
func isSilent(conn net.Conn) (silent bool) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		var first [1]byte
		_, _, errno := syscall.RawSyscall(syscall.SYS_READ, fd, uintptr(unsafe.Pointer(&first)), 1) // the socket does not block, and is not used again if this reads anything
		silent = errno == syscall.EAGAIN
	})
	return silent
}
